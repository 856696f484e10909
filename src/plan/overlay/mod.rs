//! Faults and relays, which are laid over the finished plan.
//!
//! No job sees them, so a fault cannot change which backends are healthy, and its end restores just what
//! was there. The overlay is made anew in each update, at a cost that follows the number of faults and relays.

mod draft;
mod faults;
mod planner;

pub use self::planner::OverlayPlanner;
