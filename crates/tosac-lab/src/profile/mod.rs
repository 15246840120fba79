//! Where the time goes: one profile model, filled from tosac's own kernels or from Tenstorrent's
//! device profiler, and its outputs.

mod balance;
mod compare;
mod export;
mod measure;
mod model;
mod native;
mod page;
mod peaks;
mod perfetto;
mod roofs;
mod shown;
pub mod tt_metal;

pub use compare::{Comparison, Pair};
pub(crate) use export::from_json;
pub use export::{read_json, write_comparison_csv, write_csv, write_json};
pub use measure::measure_roofs;
pub use model::{Balance, Group, LayerSum, Op, Part, Profile, Signpost, Slice};
pub(crate) use native::describe_layer;
pub use native::{Sampling, profile_interpreter, profile_model, series_target};
pub use page::write_page;
pub use perfetto::write_trace;
pub use roofs::{Bound, ComputeRoof, MemoryRoof, Roofline, Roofs};
pub use shown::{Content, Figure, Sheet};
pub use tosac_launch::{Unit, show_count};
