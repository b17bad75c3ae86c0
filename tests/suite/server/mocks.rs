//! Other people's servers, on loopback.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

/// Gives every request the same answer.
pub struct WebHost {
    pub address: String,
    answer: Arc<Mutex<String>>,
    connections: Arc<AtomicUsize>,
}

impl WebHost {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let host = Self {
            address: listener.local_addr().unwrap().to_string(),
            answer: Arc::default(),
            connections: Arc::default(),
        };
        let (answer, connections) = (Arc::clone(&host.answer), Arc::clone(&host.connections));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                connections.fetch_add(1, Ordering::SeqCst);
                let mut lines = BufReader::new(stream).lines();
                while lines
                    .next_line()
                    .await
                    .is_ok_and(|line| line.is_some_and(|line| !line.is_empty()))
                {}
                let answer = answer.lock().unwrap().clone();
                lines.get_mut().write_all(answer.as_bytes()).await.ok();
            }
        });
        host
    }

    /// `head` is the status, and any headers.
    pub fn answer(&self, head: &str, body: impl std::fmt::Display) {
        *self.answer.lock().unwrap() =
            format!("HTTP/1.1 {head}\r\nconnection: close\r\n\r\n{body}");
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

/// Stands before a database, and counts how often a client speaks after the server has.
pub struct Relay {
    pub url: String,
    round_trips: Arc<AtomicUsize>,
    /// Dropping it cuts every connection.
    _accepting: JoinSet<()>,
}

impl Relay {
    pub async fn to(database_url: &str) -> Self {
        let (listener, mut url) = (
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            url::Url::parse(database_url).unwrap(),
        );
        let database = url.socket_addrs(|| None).unwrap()[0];
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let (round_trips, mut accepting) = (Arc::<AtomicUsize>::default(), JoinSet::new());
        let counter = Arc::clone(&round_trips);
        accepting.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(pass_on(
                    client,
                    TcpStream::connect(database).await.unwrap(),
                    Arc::clone(&counter),
                ));
            }
        });
        Self { url: url.into(), round_trips, _accepting: accepting }
    }

    pub fn round_trips(&self) -> usize {
        self.round_trips.load(Ordering::SeqCst)
    }
}

async fn pass_on(
    mut client: TcpStream,
    mut server: TcpStream,
    round_trips: Arc<AtomicUsize>,
) -> std::io::Result<()> {
    let (mut asked, mut answered, mut is_clients_turn) = (vec![0; 1 << 16], vec![0; 1 << 16], true);
    loop {
        tokio::select! {
            Ok(length @ 1..) = client.read(&mut asked) => {
                round_trips.fetch_add(std::mem::take(&mut is_clients_turn).into(), Ordering::SeqCst);
                server.write_all(&asked[..length]).await?;
            }
            Ok(length @ 1..) = server.read(&mut answered) => {
                is_clients_turn = true;
                client.write_all(&answered[..length]).await?;
            }
            else => return Ok(()),
        }
    }
}

/// An SMTP server that takes everything.
pub struct MailHost {
    port: String,
    mails: mpsc::UnboundedReceiver<String>,
}

impl MailHost {
    pub async fn start() -> Self {
        let (listener, (sender, mails)) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), mpsc::unbounded_channel());
        let port = listener.local_addr().unwrap().port().to_string();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (mut lines, mut mail) = (BufReader::new(stream).lines(), None::<String>);
                lines.get_mut().write_all(b"220 mock\r\n").await.ok();
                while let Ok(Some(line)) = lines.next_line().await {
                    let reply = match (&mut mail, line.as_str()) {
                        (Some(_), ".") => sender
                            .send(mail.take().unwrap())
                            .map_or("554 gone\r\n", |()| "250 taken\r\n"),
                        (Some(text), _) => {
                            text.extend([&line, "\n"]);
                            continue;
                        }
                        (None, "DATA") => {
                            mail = Some(String::new());
                            "354 go on\r\n"
                        }
                        (None, _) => "250 ok\r\n",
                    };
                    lines.get_mut().write_all(reply.as_bytes()).await.ok();
                }
            }
        });
        Self { port, mails }
    }

    pub fn settings(&self) -> [(&str, &str); 3] {
        [
            ("SMTP_HOST", "127.0.0.1"),
            ("SMTP_PORT", &self.port),
            ("SMTP_FROM", "App <no-reply@app.test>"),
        ]
    }

    /// The token in the next mail, which must be for this address.
    pub async fn token_for(&mut self, address: &str) -> String {
        let mail = tokio::time::timeout(std::time::Duration::from_mins(1), self.mails.recv())
            .await
            .unwrap()
            .unwrap();
        let mail = mail.replace("=\n", "").replace("=3D", "=");
        assert!(mail.contains(&format!("To: {address}\n")), "{mail}");
        mail.split_once("https://app.test/reset-password?token=").unwrap().1[..64].to_owned()
    }
}
