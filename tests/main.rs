//! The whole system, as separate processes of the real binary.

mod access;
mod approvals;
mod budgets;
mod cli;
mod crashes;
mod dev;
mod fabric;
mod receipts;
mod webhooks;
