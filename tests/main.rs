//! The whole system, as separate processes of the real binary.

mod access;
mod agents;
mod answers;
mod approvals;
mod archive;
mod backup;
mod budgets;
mod chaos;
mod cli;
mod clients;
mod console;
mod crashes;
mod deployment;
mod dev;
mod fabric;
mod inputs;
mod lag;
mod memory;
mod observability;
mod parking;
mod receipts;
mod secrets;
mod telemetry;
mod tenants;
mod upgrade;
mod webhooks;
