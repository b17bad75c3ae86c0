//! Making secrets, and keeping them: hashed, or encrypted if they must be read again.

use aes_gcm::Aes256Gcm;
use aes_gcm::aead::{Aead, KeyInit};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

const TAG_BYTES: usize = 16;

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has no source of randomness");
    bytes
}

/// Up to 64 random bytes.
pub fn random_hex(bytes: usize) -> String {
    hex::encode(&random::<64>()[..bytes])
}

pub fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

/// In a time that tells nothing of either.
pub fn are_equal(one: &str, other: &str) -> bool {
    Sha256::digest(one).ct_eq(&Sha256::digest(other)).into()
}

/// `v1.<key id>:<iv>:<tag>:<ciphertext>`, as Rebase stores it.
pub(super) fn seal(keys: &[String], text: &str) -> Option<String> {
    let (key, iv) = (keys.first()?, random::<12>());
    let sealed = Aes256Gcm::new(&Sha256::digest(key)).encrypt(&iv.into(), text.as_bytes()).ok()?;
    let (ciphertext, tag) = sealed.split_at(sealed.len() - TAG_BYTES);
    Some(format!(
        "v1.{}:{}:{}:{}",
        key_id(key),
        hex::encode(iv),
        hex::encode(tag),
        hex::encode(ciphertext)
    ))
}

pub(super) fn unseal(keys: &[String], sealed: &str) -> Option<String> {
    let [id, iv, tag, ciphertext] = sealed.strip_prefix("v1.")?.split(':').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let key = keys.iter().find(|key| key_id(key) == id)?;
    let iv: [u8; 12] = hex::decode(iv).ok()?.try_into().ok()?;
    let whole = hex::decode([ciphertext, tag].concat()).ok()?;
    String::from_utf8(Aes256Gcm::new(&Sha256::digest(key)).decrypt(&iv.into(), &*whole).ok()?).ok()
}

fn key_id(key: &str) -> String {
    hash(key)[..8].to_owned()
}

pub fn random_base62(length: usize) -> String {
    // Six bits make a digit or are thrown away, so that no digit is likelier than another.
    const DIGITS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let bytes = std::iter::repeat_with(random::<64>).flatten();
    bytes
        .filter_map(|byte| DIGITS.get(usize::from(byte >> 2)))
        .map(|&digit| char::from(digit))
        .take(length)
        .collect()
}
