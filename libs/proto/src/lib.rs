//! Rust types generated from `proto/`.

/// The events that a run's log stores.
pub mod run {
    tonic::include_proto!("praxa.run.v1");
}

/// The services' gRPC interfaces.
pub mod api {
    use std::fmt;

    tonic::include_proto!("praxa.api.v1");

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
