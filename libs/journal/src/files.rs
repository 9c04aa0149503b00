use crate::{
    Error,
    nats::{FILES_BUCKET, NatsClient, Objects},
};

/// The bytes of tenants' files. The gateway writes them, and schedulers read them.
#[derive(Clone)]
pub struct Files(Objects);

impl Files {
    pub async fn new(client: &NatsClient) -> Result<Self, Error> {
        Objects::new(client, FILES_BUCKET).await.map(Self)
    }

    /// The id under which a file's text is kept, if that is not its bytes.
    pub fn text_id(id: &str) -> String {
        format!("{id}.text")
    }

    pub async fn get_text(&self, tenant: &str, id: &str, has_text: bool) -> Result<Option<String>, Error> {
        let bytes = self.get(tenant, &if has_text { Self::text_id(id) } else { id.to_owned() }).await?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()))
    }

    pub async fn put(&self, tenant: &str, id: &str, bytes: &[u8]) -> Result<(), Error> {
        self.0.put(&format!("{tenant}/{id}"), bytes).await
    }

    pub async fn get(&self, tenant: &str, id: &str) -> Result<Option<Vec<u8>>, Error> {
        self.0.get(&format!("{tenant}/{id}")).await
    }

    pub async fn delete(&self, tenant: &str, id: &str) -> Result<(), Error> {
        self.0.delete(&format!("{tenant}/{id}")).await
    }

    /// Removes what is left of uploads that stopped `age` ago.
    pub async fn purge_cut_off(&self, age: std::time::Duration) -> Result<(), Error> {
        self.0.purge_cut_off(age).await
    }
}
