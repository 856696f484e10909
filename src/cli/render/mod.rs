//! Reports and diagnoses as text for a terminal.

mod backends;
pub mod details;
pub mod diagnosis;
pub mod faults;
pub mod layout;
pub mod problems;
pub mod status;
pub mod wide;
