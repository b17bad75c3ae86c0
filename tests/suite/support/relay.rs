//! A network between a client and its database, which can be watched and broken.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast;
use tokio::task::JoinSet;

pub struct Relay {
    pub url: String,
    round_trips: Arc<AtomicUsize>,
    breaks: broadcast::Sender<Break>,
    tripwire: Tripwire,
    /// Dropping it cuts every connection.
    _accepting: JoinSet<()>,
}

type Tripwire = Arc<Mutex<Option<&'static str>>>;

/// What happens to the connections that are open. New ones work.
#[derive(Clone, Copy)]
pub enum Break {
    Cut,
    /// They stay open, and carry nothing more.
    Silence,
    /// Each is cut half-way through the next thing that its client sends.
    CutInRequest,
    /// The same, for the next thing that Postgres sends.
    CutInReply,
}

impl Relay {
    pub async fn to(database_url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut url = url::Url::parse(database_url).unwrap();
        let database = url.socket_addrs(|| None).unwrap()[0];
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let (round_trips, breaks) = (Arc::<AtomicUsize>::default(), broadcast::Sender::new(16));
        let (counter, sender, mut accepting) =
            (Arc::clone(&round_trips), breaks.clone(), JoinSet::new());
        let tripwire = Tripwire::default();
        let wire = Arc::clone(&tripwire);
        accepting.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(database).await.unwrap();
                connections.spawn(pass_on(
                    client,
                    server,
                    Arc::clone(&counter),
                    sender.subscribe(),
                    Arc::clone(&wire),
                ));
            }
        });
        Self { url: url.into(), round_trips, breaks, tripwire, _accepting: accepting }
    }

    pub fn suffer(&self, kind: Break) {
        assert!(self.breaks.send(kind).is_ok(), "no connection is open");
    }

    /// Cuts the first connection, old or new, whose client says `text`.
    pub fn cut_once_at(&self, text: &'static str) {
        *self.tripwire.lock() = Some(text);
    }

    pub fn has_cut(&self) -> bool {
        self.tripwire.lock().is_none()
    }

    /// How often a client speaks after the server has, during `work`. It is the least of three
    /// tries, as the first fills caches, and upkeep can fall into another.
    pub async fn round_trips<T>(&self, work: impl AsyncFn() -> T) -> usize {
        let mut least = usize::MAX;
        for _ in 0..3 {
            let before = self.round_trips.load(Ordering::SeqCst);
            work().await;
            least = least.min(self.round_trips.load(Ordering::SeqCst) - before);
        }
        least
    }
}

async fn pass_on(
    mut client: TcpStream,
    mut server: TcpStream,
    round_trips: Arc<AtomicUsize>,
    mut breaks: broadcast::Receiver<Break>,
    tripwire: Tripwire,
) -> std::io::Result<()> {
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut asked, mut answered) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let (mut is_clients_turn, mut doom) = (true, None);
    loop {
        tokio::select! {
            biased;
            Ok(kind) = breaks.recv() => match kind {
                Break::Cut => return Ok(()),
                Break::Silence => std::future::pending().await,
                _ => doom = Some(kind),
            },
            length = client.read(&mut asked) => {
                let length = length?;
                let is_said = |text: &mut &str| memchr::memmem::find(&asked[..length], text.as_bytes()).is_some();
                let is_tripped = tripwire.lock().take_if(is_said).is_some();
                if length == 0 || is_tripped || matches!(doom, Some(Break::CutInRequest)) {
                    return server.write_all(&asked[..length / 2]).await;
                }
                round_trips.fetch_add(std::mem::take(&mut is_clients_turn).into(), Ordering::SeqCst);
                server.write_all(&asked[..length]).await?;
            }
            length = server.read(&mut answered) => {
                let length = length?;
                if length == 0 || matches!(doom, Some(Break::CutInReply)) {
                    return client.write_all(&answered[..length / 2]).await;
                }
                is_clients_turn = true;
                client.write_all(&answered[..length]).await?;
            }
        }
    }
}
