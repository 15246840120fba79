//! Variables that an instance holds outside the compiled code, so that others can share, read and set them.
//!
//! The code gets each as a further input, its value before a run, and gives it as a further output. That works on
//! every target, and a run that fails changes nothing. All other variables stay in the arena.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tosac_ir::{Builder, Module, Op, Port, Tensor};

use crate::error::{ErrorKind, Result};
use crate::interface::{Interface, VariableInfo};

/// The module to compile, and its interface. With `all`, every variable is held outside, and not only the shared.
pub(crate) fn expose(module: &Module, all: bool) -> Result<(Cow<'_, Module>, Interface)> {
    let mut interface = Interface::of(module);
    let chosen: Vec<_> = module.variables.iter().enumerate().filter(|(_, it)| all || it.shared).collect();
    if chosen.is_empty() {
        return Ok((Cow::Borrowed(module), interface));
    }
    let rebuild = || -> tosac_ir::Result<_> {
        let (mut builder, graph) = (Builder::new(), &module.graph);
        let operands: Vec<_> =
            graph.types(graph.inputs()).into_iter().map(|ty| builder.input(ty)).collect::<Result<_, _>>()?;
        for &(variable, declared) in &chosen {
            let before = builder.input(declared.ty.clone())?;
            builder.push(Op::VariableWrite { variable }, &[before])?;
        }
        let mut results = builder.inline(graph, &operands)?;
        for &(variable, declared) in &chosen {
            results.push(builder.op(Op::VariableRead { variable, ty: declared.ty.clone() }, &[])?);
        }
        Ok(builder.finish(&results))
    };
    let mut exposed =
        Module { graph: rebuild().map_err(|error| ErrorKind::Model.error(error))?, ..module.clone() };
    for (index, variable) in chosen {
        exposed.inputs.push(Port::new(&variable.name));
        exposed.outputs.push(Port::new(&variable.name));
        interface.variables.push(VariableInfo {
            name: variable.name.clone(),
            ty: variable.ty.clone(),
            shared: variable.shared,
            initial: exposed.variables[index].initial.take().map(|value| value.bytes().to_vec()),
        });
    }
    Ok((Cow::Owned(exposed), interface))
}

/// The variables that the signatures of one file share. Clones are the same variables.
///
/// Give it to [`Model::instance_sharing`](crate::Model::instance_sharing) for each signature. Their runs then
/// take turns.
#[derive(Clone, Default)]
pub struct Variables(Arc<Mutex<HashMap<String, Slot>>>);

impl Variables {
    pub fn new() -> Self {
        Self::default()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Slot>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Variables {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.lock().keys()).finish()
    }
}

struct Slot {
    value: Tensor,
    initial: Tensor,
    /// Cloned by each instance that uses it.
    users: Arc<()>,
}

impl Slot {
    fn new(info: &VariableInfo) -> Self {
        let ty = info.ty.clone();
        let initial = match &info.initial {
            Some(bytes) => Tensor::from_slice(ty, bytes),
            None => Tensor::zeros(ty),
        };
        Self { value: initial.clone(), initial, users: Arc::default() }
    }
}

/// One instance's variables.
pub(crate) struct State {
    shared: Variables,
    entries: Vec<Entry>,
}

struct Entry {
    place: Place,
    /// Where a run writes the next value.
    next: Tensor,
}

enum Place {
    Own(Slot),
    Shared { name: String, _claim: Arc<()> },
}

impl Place {
    fn slot<'a>(&'a mut self, shared: &'a mut HashMap<String, Slot>) -> &'a mut Slot {
        match self {
            Self::Own(slot) => slot,
            Self::Shared { name, .. } => shared.get_mut(name).expect("a claimed variable stays"),
        }
    }
}

impl State {
    pub fn new(variables: &[VariableInfo], shared: &Variables) -> Result<Self> {
        let mut slots = shared.lock();
        let entry = |info: &VariableInfo| {
            let place = if info.shared {
                let slot = slots.entry(info.name.clone()).or_insert_with(|| Slot::new(info));
                if *slot.value.ty() != info.ty {
                    if Arc::strong_count(&slot.users) > 1 {
                        let (name, here, there) = (&info.name, &info.ty, slot.value.ty());
                        let message =
                            format!("the variable {name:?} is {here}, but {there} in another signature");
                        return Err(ErrorKind::Model.error(message));
                    }
                    *slot = Slot::new(info);
                }
                Place::Shared { name: info.name.clone(), _claim: Arc::clone(&slot.users) }
            } else {
                Place::Own(Slot::new(info))
            };
            Ok(Entry { place, next: Tensor::zeros(info.ty.clone()) })
        };
        Ok(Self { entries: variables.iter().map(entry).collect::<Result<_>>()?, shared: shared.clone() })
    }

    /// Calls `run` with the variables added to the buffers, and keeps their new values if it succeeds.
    #[inline]
    pub fn around<T>(
        &mut self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        run: impl FnOnce(&[&[u8]], &mut [&mut [u8]]) -> Result<T>,
    ) -> Result<T> {
        if self.entries.is_empty() {
            return run(inputs, outputs);
        }
        let mut shared = self.shared.lock();
        let result = {
            let values: Vec<Tensor> =
                self.entries.iter_mut().map(|entry| entry.place.slot(&mut shared).value.clone()).collect();
            let inputs: Vec<_> = inputs.iter().copied().chain(values.iter().map(Tensor::bytes)).collect();
            let next = self.entries.iter_mut().map(|entry| entry.next.bytes_mut());
            run(&inputs, &mut outputs.iter_mut().map(|output| &mut **output).chain(next).collect::<Vec<_>>())?
        };
        for Entry { place, next } in &mut self.entries {
            std::mem::swap(&mut place.slot(&mut shared).value, next);
        }
        Ok(result)
    }

    /// Resets every shared variable, used here or not, since an initializer runs for all or for none.
    pub fn reset(&mut self) {
        let own = self.entries.iter_mut().filter_map(|entry| match &mut entry.place {
            Place::Own(slot) => Some(slot),
            Place::Shared { .. } => None,
        });
        self.shared.lock().values_mut().chain(own).for_each(|slot| slot.value = slot.initial.clone());
    }

    pub fn with_value<T>(&mut self, position: usize, action: impl FnOnce(&mut Tensor) -> T) -> Option<T> {
        Some(action(&mut self.entries.get_mut(position)?.place.slot(&mut self.shared.lock()).value))
    }
}
