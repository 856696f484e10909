//! Gateway API in one cluster. Its kinds may come and go at any time, and none of this can end the connection.

mod convert;
mod install;
mod watch;

pub use self::convert::{read_all, served_version};
pub use self::install::{Installation, install};
pub use self::watch::follow_kinds;
use crate::model::gateway::{ApiKind, GROUP};

fn definition_name(kind: ApiKind) -> String {
    format!("{}.{GROUP}", kind.plural())
}
