//! Encrypting tenants' secrets under a master key that can be rotated.

use anyhow::Context as _;
use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use secrecy::SecretString;

use crate::{Environment, Failure, Result};

const NONCE_BYTES: usize = 24;

/// Reads a variable of 32-byte keys in hex, with commas between them. The first is current.
pub fn decode_keys(environment: &Environment, variable: &str) -> anyhow::Result<Vec<[u8; 32]>> {
    let decode = |digits: &str| hex::decode(digits.trim()).ok()?.try_into().ok();
    let keys = environment.require(variable)?.split(',').map(decode).collect::<Option<_>>();
    keys.with_context(|| format!("{variable} must be keys of 64 hex digits, newest first, with commas between them"))
}

/// The keys of `PRAXA_MASTER_KEYS`.
pub struct Keyring(Vec<XChaCha20Poly1305>);

impl Keyring {
    pub fn new(environment: &Environment) -> anyhow::Result<Self> {
        let keys = decode_keys(environment, "PRAXA_MASTER_KEYS")?;
        Ok(Self(keys.iter().map(|key| XChaCha20Poly1305::new(key.into())).collect()))
    }

    /// `owner` says whose secret it is and what for. It must be given again to open it.
    pub fn seal(&self, owner: &str, secret: &str) -> Vec<u8> {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let sealed = self.0[0].encrypt(&nonce.into(), Payload { msg: secret.as_bytes(), aad: owner.as_bytes() });
        [nonce.to_vec(), sealed.expect("secrets are far below the cipher's limit")].concat()
    }

    pub fn open(&self, owner: &str, sealed: &[u8]) -> Result<SecretString> {
        let opened = self.try_open(owner, sealed).map(|(_, secret)| secret.into());
        opened.ok_or_else(|| Failure::internal(format_args!("no key in PRAXA_MASTER_KEYS opens the secret of {owner}")))
    }

    pub fn has_older_keys(&self) -> bool {
        self.0.len() > 1
    }

    /// The secret under the current key, if it is under an older one.
    pub fn reseal(&self, owner: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        self.try_open(owner, sealed).filter(|(key, _)| *key > 0).map(|(_, secret)| self.seal(owner, &secret))
    }

    fn try_open(&self, owner: &str, sealed: &[u8]) -> Option<(usize, String)> {
        let (nonce, msg) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        self.0.iter().enumerate().find_map(|(position, key)| {
            let secret = key.decrypt(nonce.into(), Payload { msg, aad: owner.as_bytes() }).ok()?;
            Some((position, String::from_utf8(secret).ok()?))
        })
    }
}
