//! The whole system, as separate processes of the real binary.

mod access;
mod agents;
mod answers;
mod approvals;
mod budgets;
mod cli;
mod clients;
mod console;
mod crashes;
mod dev;
mod fabric;
mod inputs;
mod memory;
mod receipts;
mod telemetry;
mod webhooks;
