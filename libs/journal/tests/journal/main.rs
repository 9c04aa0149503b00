//! The journal alone, on real NATS and PostgreSQL.

mod log;
mod queue;
mod retention;

use praxa_run::Input;

fn warn(message: &str) -> Input {
    Input::Warn { code: "test".into(), message: message.into() }
}
