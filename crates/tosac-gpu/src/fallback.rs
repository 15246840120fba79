//! A call that the CPU makes, on copies of its tensors.

use std::sync::Arc;

use tosac_codegen::Program;
use tosac_codegen::plan::{Address, Call, Plan, Portion, Step};
use tosac_runtime::{Executable, Library};

use crate::Result;
use crate::driver::Slice;

pub(crate) struct Fallback {
    /// A model of the one call. Its inputs are `slices` but the last, which is its output.
    pub executable: Arc<Executable>,
    pub slices: Vec<Slice>,
}

impl Fallback {
    /// `slice` finds this many bytes at an address.
    pub fn new(
        library: Library,
        program: &Program,
        call: &Call,
        windows: &[Portion],
        mut slice: impl FnMut(Address, usize) -> Slice,
    ) -> Result<Self> {
        let mut slices = Vec::new();
        let (destination, written) = (call.arguments[windows.len() - 1], windows[windows.len() - 1].bytes);
        let own = |(&address, window): (&Address, &Portion)| match address {
            _ if address == destination => Address::Output(0),
            Address::Constant(_) => address,
            _ => {
                slices.push(slice(address, window.bytes));
                Address::Input(slices.len() - 1)
            }
        };
        let arguments = call.arguments.iter().zip(windows).map(own).collect();
        let plan = Plan {
            steps: vec![Step::Call(Call { kernel: 0, arguments, layer: 0, dispatch: None, ..call.clone() })],
            kernels: vec![program.plan.kernels[call.kernel].clone()],
            layers: vec![program.plan.layers[call.layer].clone()],
            alignment: Portion::UNIT,
            scratch_bytes: program.plan.scratch_bytes,
            ..Plan::default()
        };
        let inputs = slices.iter().map(|slice| slice.bytes).collect();
        slices.push(slice(destination, written));
        Ok(Self {
            executable: Arc::new(Executable::new(
                library,
                plan,
                program.constants.clone(),
                inputs,
                vec![written],
            )?),
            slices,
        })
    }
}
