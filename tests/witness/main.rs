//! The witness, as logs and operators meet it.

#![cfg(test)]

/// Makes a test of each `fn(Site)` on every kind of store.
macro_rules! on_each_store {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(crate::support::witness::Site::sqlite()) })*
        }
        mod postgresql {
            $(#[test] #[ignore = "needs PostgreSQL"] fn $test() {
                let server = crate::support::postgres::Postgres::start();
                super::$test(crate::support::witness::Site::postgresql(&server))
            })*
        }
    };
}

mod admin;
mod damage;
mod evidence;
mod faults;
mod guide;
mod lists;
mod logs;
mod model;
mod operations;
mod pages;
mod protocol;
mod refusals;
mod registration;
#[path = "../support/mod.rs"]
mod support;
