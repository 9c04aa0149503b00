//! What a tenant registers for its runs to use.

pub mod definitions;
pub mod files;
