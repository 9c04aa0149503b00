//! Compact JWS (RFC 7515) with Ed25519 (RFC 8037).

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};
use praxa_contract::billing::SignedReceipt;
use praxa_json::{canonical, sha256_hex};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{Invalid, Receipt};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Jwks {
    pub keys: Vec<Jwk>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Jwk {
    pub kty: String,
    pub crv: String,
    pub x: String,
    pub kid: String,
    pub alg: String,
    #[serde(rename = "use")]
    pub purpose: String,
}

impl Jwk {
    /// `x` is the public key in base64url. The key's id is its RFC 7638 thumbprint.
    pub fn ed25519(x: String) -> Self {
        let kid = BASE64.encode(Sha256::digest(canonical(&json!({"crv": "Ed25519", "kty": "OKP", "x": x}))));
        Self { kty: "OKP".into(), crv: "Ed25519".into(), x, kid, alg: "EdDSA".into(), purpose: "sig".into() }
    }
}

pub struct Signer {
    key: SigningKey,
    pub public: Jwk,
}

impl Signer {
    pub fn new(seed: &[u8; 32]) -> Self {
        let key = SigningKey::from_bytes(seed);
        Self { public: Jwk::ed25519(BASE64.encode(key.verifying_key().as_bytes())), key }
    }

    /// The JWS, and the hash that the tenant's next receipt links to.
    pub fn sign(&self, receipt: &Receipt) -> (String, String) {
        let payload = serde_json_canonicalizer::to_vec(receipt).expect("a receipt has no floats");
        let header = canonical(&json!({"alg": "EdDSA", "kid": self.public.kid}));
        let signed = format!("{}.{}", BASE64.encode(header), BASE64.encode(&payload));
        let signature = self.key.sign(signed.as_bytes());
        (format!("{signed}.{}", BASE64.encode(signature.to_bytes())), sha256_hex(payload))
    }

    /// A stored JWS beside its readable payload.
    pub fn readable(jws: String) -> Option<SignedReceipt> {
        let receipt = serde_json::from_slice(&BASE64.decode(jws.split('.').nth(1)?).ok()?).ok()?;
        Some(SignedReceipt { receipt, jws })
    }
}

/// The payload, if one of the keys signed it.
pub(crate) fn open(jws: &str, jwks: &Jwks) -> Result<Vec<u8>, Invalid> {
    let malformed = || Invalid("jws is not a compact JWS".to_owned());
    let parts: Vec<_> =
        jws.split('.').map(|part| BASE64.decode(part)).collect::<Result<_, _>>().map_err(|_| malformed())?;
    let ([header, payload, signature], Some((signed, _))) = (parts.as_slice(), jws.rsplit_once('.')) else {
        return Err(malformed());
    };
    let header: Value = serde_json::from_slice(header).map_err(|_| malformed())?;
    if header["alg"] != "EdDSA" {
        return Err(Invalid("the signature's algorithm is not EdDSA".to_owned()));
    }
    let jwk = jwks.keys.iter().find(|key| header["kid"] == key.kid && key.crv == "Ed25519");
    let key = jwk.and_then(|jwk| VerifyingKey::try_from(BASE64.decode(&jwk.x).ok()?.as_slice()).ok());
    let key = key.ok_or_else(|| Invalid(format!("the key set has no Ed25519 key with the id {}", header["kid"])))?;
    Signature::from_slice(signature)
        .and_then(|signature| key.verify_strict(signed.as_bytes(), &signature))
        .map_err(|_| Invalid("the signature does not match".to_owned()))?;
    Ok(payload.clone())
}
