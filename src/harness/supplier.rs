//! The thread that makes a harness's clones. It has a runtime of its own, as each test's ends with it.

use std::collections::VecDeque;
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use tokio::sync::mpsc::{
    UnboundedReceiver, UnboundedSender, WeakUnboundedSender, unbounded_channel,
};
use tokio::sync::oneshot;

use super::{Recipe, TestDatabase};
use crate::scratch::{Nursery, Scratch};

pub(super) struct Supplier {
    requests: Option<UnboundedSender<Request>>,
    thread: Option<JoinHandle<()>>,
}

enum Request {
    Take(oneshot::Sender<Result<Scratch>>),
    Discard(String),
}

/// Has its database dropped, and until then keeps the thread and its server alive.
pub(super) struct Receipt {
    name: String,
    requests: UnboundedSender<Request>,
}

impl Supplier {
    pub fn start(recipe: Recipe) -> Self {
        let (requests, inbox) = unbounded_channel();
        let thread = std::thread::spawn(move || {
            if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build()
            {
                runtime.block_on(supply(recipe, inbox));
            }
        });
        Self { requests: Some(requests), thread: Some(thread) }
    }

    pub async fn take(&self) -> Result<TestDatabase> {
        let (reply, answer) = oneshot::channel();
        let requests =
            self.requests.clone().filter(|requests| requests.send(Request::Take(reply)).is_ok());
        let (Some(requests), Ok(scratch)) = (requests, answer.await) else {
            return Err(anyhow!("The harness's thread has ended"));
        };
        let scratch = scratch?;
        Ok(TestDatabase::of(Some(Receipt { name: scratch.name.clone(), requests }), scratch))
    }
}

impl Drop for Supplier {
    /// Waits for the clean-up, unless a database is still in use.
    fn drop(&mut self) {
        let others = self.requests.take().as_ref().map(UnboundedSender::downgrade);
        if let Some(thread) = self
            .thread
            .take()
            .filter(|_| others.as_ref().and_then(WeakUnboundedSender::upgrade).is_none())
        {
            thread.join().ok();
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.requests.send(Request::Discard(std::mem::take(&mut self.name))).ok();
    }
}

async fn supply(recipe: Recipe, mut inbox: UnboundedReceiver<Request>) {
    let ahead = recipe.ahead;
    match recipe.open().await {
        Ok(nursery) => serve(&nursery, ahead, inbox).await,
        Err(error) => {
            while let Some(Request::Take(reply)) = inbox.recv().await {
                reply.send(Err(anyhow!("{error:#}"))).ok();
            }
        }
    }
}

/// Requests are answered at once, also while a clone is being made or dropped.
async fn serve(nursery: &Nursery, ahead: usize, mut inbox: UnboundedReceiver<Request>) {
    let (mut ready, mut waiting, mut spent) =
        (VecDeque::<Result<Scratch>>::new(), VecDeque::new(), Vec::new());
    let mut chore: Option<futures_util::future::LocalBoxFuture<'_, Option<Result<Scratch>>>> = None;
    let (mut is_open, mut is_swept) = (true, false);
    loop {
        while !waiting.is_empty()
            && let Some(clone) = ready.pop_front()
        {
            let reply: Option<oneshot::Sender<_>> = waiting.pop_front();
            // A test that has stopped waiting leaves its clone to the next.
            ready.extend(reply.and_then(|reply| reply.send(clone).err()));
        }
        if !is_open {
            spent.extend(ready.drain(..).flatten().map(|clone| clone.name));
        }
        if chore.is_none() {
            // Spent clones may not pile up without end, however fast new ones are asked for.
            let is_short =
                is_open && (!waiting.is_empty() || ready.len() < ahead) && spent.len() < 64;
            chore = match () {
                () if is_short && ahead > 0 => {
                    Some(Box::pin(async { Some(nursery.hatch_and_learn().await) }))
                }
                () if is_short => Some(Box::pin(async { Some(nursery.hatch().await) })),
                () if !std::mem::replace(&mut is_swept, true) => {
                    Some(Box::pin(async { nursery.sweep().await.ok().and(None) }))
                }
                () => spent.pop().map(|name: String| {
                    Box::pin(async move { nursery.discard(&name).await.ok().and(None) }) as _
                }),
            };
        }
        tokio::select! {
            request = inbox.recv(), if is_open => match request {
                Some(Request::Take(reply)) => waiting.push_back(reply),
                Some(Request::Discard(name)) => spent.push(name),
                None => is_open = false,
            },
            Some(clone) = futures_util::future::OptionFuture::from(chore.as_mut()) => {
                ready.extend(clone);
                chore = None;
            }
            else => return,
        }
    }
}
