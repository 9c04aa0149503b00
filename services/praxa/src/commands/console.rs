//! A link that signs in to the console.

use praxa_client::Client;
use praxa_contract::access::SignInCode;

/// The code is in the fragment, which browsers do not send.
pub async fn link(client: &Client) -> Result<String, praxa_client::Error> {
    let SignInCode { code } = client.post(&["v1", "sign-in-codes"], &()).await?;
    Ok(format!("{}/console#code={code}", client.origin()))
}
