//! Signed receipts and exported logs, and checking both offline.

mod body;
mod export;
mod jws;
mod verify;

pub use body::{Link, ModelCall, Receipt};
pub use export::export_commit;
pub use jws::{Jwk, Jwks, Signer};
pub use verify::{Invalid, Verified, verify, verify_chain, verify_log};
