//! A monitor that reads whole transparency logs and publishes signed reports.
