//! A stand-in identity provider, whose keys and tokens come from PyJWT.

use std::process::Command;

use serde_json::{Value, json};

const SCRIPT: &str = "
import json, sys, jwt
from cryptography.hazmat.primitives.asymmetric import ec
key = ec.derive_private_key(int(sys.argv[1], 16), ec.SECP256R1())
if len(sys.argv) > 3:
    print(jwt.api_jws.encode(sys.argv[3].encode(), key, 'ES256', {'kid': sys.argv[2]}))
else:
    print(json.dumps({'keys': [jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {'kid': sys.argv[2]}]}))
";

pub struct SigningKey {
    secret: String,
    id: String,
    pub jwks: Value,
}

/// Runs a script where PyJWT is installed, and returns what it prints.
pub fn python(script: &str, arguments: &[&str]) -> String {
    let output =
        Command::new(crate::installed("python/bin/python")).args(["-c", script]).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

impl SigningKey {
    pub fn new(id: &str) -> Self {
        let secret = praxa_service::random_id::<24>("");
        Self { jwks: serde_json::from_str(&python(SCRIPT, &[&secret, id])).unwrap(), secret, id: id.to_owned() }
    }

    pub fn config(jwks_url: &str) -> String {
        format!(
            "[[jwt]]\nissuer = 'idp'\naudience = 'praxa'\nalgorithm = 'ES256'\njwks_url = '{jwks_url}'\ntenant_claim = 'app.tenant'\n"
        )
    }

    pub fn claims(tenant: &str, subject: &str, scope: &str) -> Value {
        json!({"iss": "idp", "aud": "praxa", "exp": 9_999_999_999_u64, "sub": subject, "scope": scope, "app": {"tenant": tenant}})
    }

    pub fn sign(&self, claims: &Value) -> String {
        python(SCRIPT, &[&self.secret, &self.id, &claims.to_string()])
    }
}
