//! One module for each command, with its flags and its printing.

pub mod audit;
pub mod check_fork;
pub mod demo;
pub mod manual;
pub mod monitor;
mod output;
pub mod pin;
pub mod run;
pub mod status;
pub mod test_alert;
pub mod verify;
pub mod vkey;
pub mod witness;
