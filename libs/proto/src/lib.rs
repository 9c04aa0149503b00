//! Rust types generated from `proto/`.

/// `run` has the events that a run's log stores, and `api` the services' gRPC interfaces.
pub use packages::{api::v1 as api, run::v1 as run};

mod packages {
    pub mod run {
        pub mod v1 {
            tonic::include_proto!("praxa.run.v1");
        }
    }

    pub mod api {
        pub mod v1 {
            tonic::include_proto!("praxa.api.v1");
        }
    }
}

mod without_secrets {
    use std::fmt;

    use crate::api::{InlineReceipt, PutProviderKeyRequest};

    impl fmt::Debug for PutProviderKeyRequest {
        fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.debug_struct("PutProviderKeyRequest").field("provider", &self.provider).finish_non_exhaustive()
        }
    }

    impl fmt::Debug for InlineReceipt {
        fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.debug_struct("InlineReceipt").field("approval_id", &self.approval_id).finish_non_exhaustive()
        }
    }
}

/// The encoded `FileDescriptorSet` of both packages.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
