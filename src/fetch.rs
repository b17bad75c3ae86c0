//! Fetching a small JSON document from somebody else's server.

use std::net::SocketAddr;
use std::time::Duration;

use http_acl::HttpAcl;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use serde_json::Value;
use url::{Host, Url};

/// What is escaped in one segment of a path.
pub const SEGMENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// For a URL that the operator gave.
    Anywhere,
    /// For one that a stranger gave.
    PublicInternet,
}

/// The error is worded to follow "the document". It never says what the other side answered.
pub async fn json(url: &Url, reach: Reach, max_bytes: usize) -> Result<Value, &'static str> {
    const UNREACHABLE: &str = "cannot be fetched";
    let fetching = async {
        let mut client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        if reach == Reach::PublicInternet {
            // The client gets the addresses that were checked, so a second lookup cannot give others.
            let addresses = public_addresses(url).await.ok_or("is not at a public address")?;
            client =
                client.no_proxy().resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses);
        }
        let request = client
            .build()
            .map_err(|_| UNREACHABLE)?
            .get(url.clone())
            .header("accept", "application/json");
        let mut response = request
            .send()
            .await
            .ok()
            .filter(|response| response.status() == 200)
            .ok_or(UNREACHABLE)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|_| UNREACHABLE)? {
            body.extend_from_slice(&chunk);
            if body.len() > max_bytes {
                return Err("is too large");
            }
        }
        serde_json::from_slice(&body).map_err(|_| "is not JSON")
    };
    tokio::time::timeout(PATIENCE, fetching).await.unwrap_or(Err("took too long to fetch"))
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

async fn public_addresses(url: &Url) -> Option<Vec<SocketAddr>> {
    let url = url.clone();
    let addresses =
        tokio::task::spawn_blocking(move || url.socket_addrs(|| None)).await.ok()?.ok()?;
    let public = HttpAcl::builder().ip_acl_default(true).build();
    addresses
        .iter()
        .all(|address| public.is_ip_allowed(&address.ip()).is_allowed())
        .then_some(addresses)
}

/// For sending a credential to a server that the user chose. A redirect could take that elsewhere.
pub fn client_for(url: &Url, answering_time: Duration) -> reqwest::Result<reqwest::Client> {
    const CONNECTING_TIME: Duration = Duration::from_secs(10);
    let client = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECTING_TIME)
        .timeout(answering_time);
    if is_loopback(url) { client.no_proxy() } else { client }.build()
}
