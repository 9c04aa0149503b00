//! The bytes of tenants' files. The gateway writes them, and schedulers read them.

use crate::{Error, Journal};

impl Journal {
    pub async fn put_file(&self, tenant: &str, id: &str, bytes: &[u8]) -> Result<(), Error> {
        self.check_connection()?;
        self.files.put(&format!("{tenant}/{id}"), bytes).await
    }

    pub async fn file(&self, tenant: &str, id: &str) -> Result<Option<Vec<u8>>, Error> {
        self.check_connection()?;
        self.files.get(&format!("{tenant}/{id}")).await
    }

    pub async fn delete_file(&self, tenant: &str, id: &str) -> Result<(), Error> {
        self.check_connection()?;
        self.files.delete(&format!("{tenant}/{id}")).await
    }
}
