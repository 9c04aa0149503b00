use sha2::{Digest, Sha256};
use uuid::Uuid;

/// Names a run. The tenant is part of the name, so no look-up can reach another tenant's run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunKey {
    pub tenant: String,
    pub run: Uuid,
}

impl RunKey {
    pub fn new(tenant: impl Into<String>, run: Uuid) -> Self {
        Self { tenant: tenant.into(), run }
    }

    /// The same key always names the same run, which makes the first append the duplicate check.
    pub fn for_idempotency_key(tenant: &str, subject: &str, idempotency_key: &str) -> Self {
        Self::derived(tenant, &serde_json::json!([tenant, subject, idempotency_key]))
    }

    /// For a run that the fabric starts itself. No subject is empty, so no caller's key can name it.
    pub fn for_occasion(tenant: &str, occasion: &str) -> Self {
        Self::for_idempotency_key(tenant, "", occasion)
    }

    pub(crate) fn child(&self, call_id: &str) -> Self {
        Self::derived(&self.tenant, &serde_json::json!([self.run.to_string(), call_id]))
    }

    /// Another run of the same tenant, whose id a log names.
    pub fn relative(&self, run_id: &str) -> Self {
        Self::new(&self.tenant, run_id.parse().unwrap_or_default())
    }

    fn derived(tenant: &str, from: &serde_json::Value) -> Self {
        let digest = Sha256::digest(from.to_string());
        Self::new(tenant, Uuid::new_v8(std::array::from_fn(|position| digest[position])))
    }
}
