//! Recurrent layers, whose state lasts from one step to the next and from one run to the next.
//!
//! What depends on the input alone is worked out for all steps at once. Only the rest runs step by step.

mod basic_lstm;
mod float_lstm;
mod integer_lstm;
mod lstm;
mod lstm_operands;
mod matrix;
mod rnn;
mod sequence;
mod sigmoid;
mod svdf;

pub use lstm::{bidirectional_lstm, lstm, sequence_lstm};
pub use rnn::{bidirectional_rnn, rnn, sequence_rnn};
pub use svdf::svdf;
