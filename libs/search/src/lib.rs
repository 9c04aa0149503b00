//! Finding passages by their words, in any script. Nothing here depends on a locale, a dictionary or a database.

mod index;
mod passages;
mod terms;

pub use index::{Index, fuse};
pub use passages::{PAGE_BREAK, Passage, outline, passages, with_page_numbers};
pub use terms::{Term, terms};
