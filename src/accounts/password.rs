//! Passwords, hashed as Rebase does: scrypt, stored as `<salt>:<key>` in hex.

use std::sync::LazyLock;
use std::time::Duration;

use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::secret;
use crate::error::{Code, Result};

/// Half of the cores hash at most, so that a flood of sign-ins leaves the rest to other requests.
static TURNS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)))
});
const PATIENCE: Duration = Duration::from_secs(10);

/// The hash of a new password, if it is strong enough.
pub(super) async fn hash(password: &str) -> Result<String> {
    let has = |kind: fn(char) -> bool| password.contains(kind);
    if !(8..=128).contains(&password.chars().count())
        || ![char::is_uppercase, char::is_lowercase, char::is_numeric].into_iter().all(has)
    {
        return Err(Code::WeakPassword.because(
            "A password has 8 to 128 characters, with a capital, a small letter and a digit.",
        ));
    }
    let salt = secret::random::<32>();
    Ok(format!("{}:{}", hex::encode(salt), hex::encode(derive(password, salt.to_vec()).await?)))
}

/// It takes as long with no hash, so that the time does not tell who has an account.
pub(super) async fn matches(password: &str, hash: Option<&str>) -> Result<bool> {
    let parts = hash.and_then(|hash| hash.split_once(':'));
    let decoded = parts.and_then(|(salt, key)| hex::decode(salt).ok().zip(hex::decode(key).ok()));
    let (salt, key) = decoded.unwrap_or_default();
    Ok(derive(password, salt).await?.ct_eq(&key[..]).into())
}

pub(super) fn temporary() -> String {
    format!("Tmp1-{}", secret::random_hex(12))
}

async fn derive(password: &str, salt: Vec<u8>) -> Result<[u8; 64]> {
    let busy = || {
        Code::Overloaded.because("Too many people are signing in at once. Try again in a moment.")
    };
    let turn = tokio::time::timeout(PATIENCE, TURNS.acquire()).await.map_err(|_| busy())?;
    let password = password.to_owned();
    let hashing = tokio::task::spawn_blocking(move || {
        // The turn lasts for as long as the work, even if the request is dropped.
        let (_turn, mut key) = (turn, [0; 64]);
        scrypt::scrypt(password.as_bytes(), &salt, &scrypt::Params::new(14, 8, 1).ok()?, &mut key)
            .ok()?;
        Some(key)
    });
    hashing.await.ok().flatten().ok_or_else(busy)
}
