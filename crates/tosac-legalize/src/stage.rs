//! A model as a chain of graphs, where shapes depend on data.
//!
//! A front end's walk stops at an operator that needs to know a value, such as the count of a mask. All that is still
//! needed becomes an output of the graph so far. Once that has run, the walk starts again at the same operator, with
//! the answer as a constant.
//!
//! A run keeps a list of tensors. At first it holds the run's number and the inputs. Each stage adds its outputs, and
//! each question says which of them stay.

use std::cell::{Cell, RefCell};

use tosac_ir::{DType, Module, Tensor, TensorType, ValueId};

use crate::{Data, Emitter, Error, Passing, Result, Slot, Value, unsupported};

/// The type of the first tensor of a run, which tells its random numbers from the last one's.
pub const RUN_NUMBER: TensorType = TensorType { dtype: DType::U32, shape: Vec::new() };

/// Where a stage begins.
#[derive(Clone)]
pub struct Cut<R> {
    /// The front end's own account of where it is, and of what each live tensor stands for.
    pub rest: R,
    live: Vec<Slot>,
    /// Of the run's list.
    types: Vec<TensorType>,
    /// What the first operator has asked so far.
    answers: Vec<Tensor>,
}

impl<R> Cut<R> {
    /// The first, at which the run's number and these inputs are live.
    pub fn first(rest: R, inputs: impl IntoIterator<Item = TensorType>) -> Self {
        let types: Vec<_> = [RUN_NUMBER].into_iter().chain(inputs).collect();
        Self { rest, live: (0..types.len()).map(Slot::Passed).collect(), types, answers: Vec::new() }
    }
}

pub struct Stage<R> {
    /// `None` if there is nothing to compute. It takes the run's whole list, which its outputs then join.
    pub module: Option<Module>,
    pub end: End<R>,
}

pub enum End<R> {
    /// One for each output of the model.
    Outputs(Vec<Data<Slot>>),
    Question(Question<R>),
}

pub struct Question<R> {
    /// The positions in the run's list of the tensors that make up the next one.
    pub kept: Vec<usize>,
    /// The tensor of that list whose elements decide the next stage.
    pub position: usize,
    next: Cut<R>,
}

impl<R: Clone> Question<R> {
    pub fn answer(&self, answer: &Tensor) -> Cut<R> {
        let (mut cut, mut is_live) = (self.next.clone(), false);
        // A new constant could make the operator skip a question whose answer is already on its list.
        for slot in cut.live.iter_mut().filter(|_| self.next.answers.is_empty()) {
            if matches!(slot, Slot::Passed(position) if *position == self.position) {
                (*slot, is_live) = (Slot::Constant(answer.clone()), true);
            }
        }
        cut.answers.extend((!is_live).then(|| answer.clone()));
        cut
    }
}

/// Gives a walk the values that it needs to know, or stops it.
#[derive(Default)]
pub struct Learner<'g> {
    /// The graph that may be cut, if one may.
    graph: Option<&'g Emitter>,
    /// What has been learnt for the present operator, in the order in which it asks.
    answers: RefCell<Vec<Tensor>>,
    asked: Cell<usize>,
    /// The value that the walk has stopped for.
    question: Cell<Option<ValueId>>,
}

impl Learner<'_> {
    /// Whether the walk can be stopped at all.
    pub fn has_stages(&self) -> bool {
        self.graph.is_some()
    }

    /// Whether it can be stopped for a value of `graph`, which it cannot inside a branch or a loop.
    pub fn can_cut(&self, graph: &Emitter) -> bool {
        self.graph.is_some_and(|own| std::ptr::eq(own, graph))
    }

    pub fn has_stopped(&self) -> bool {
        self.question.get().is_some()
    }

    /// The elements of `value`. If they are not known yet, the error ends the walk and leaves a question.
    pub fn learn(&self, value: Value, what: &str) -> Result<Tensor> {
        if let Some(data) = value.data() {
            return Ok(data);
        }
        if !self.can_cut(value.graph) {
            unsupported!("{what} computed at run time, where shapes must be fixed");
        }
        self.answers.borrow().get(self.asked.replace(self.asked.get() + 1)).cloned().ok_or_else(|| {
            self.question.set(Some(value.id));
            Error::invalid(format!("{what} is not known yet"))
        })
    }

    /// The walk has come to a place from which a stage can begin, so no earlier question will be asked again.
    pub fn settle(&self) {
        self.answers.borrow_mut().clear();
        self.asked.set(0);
    }
}

/// The graph of one stage, while it is built.
pub struct Staging<'g, R> {
    graph: &'g Emitter,
    cut: &'g Cut<R>,
    /// The run's list.
    inputs: Vec<Value<'g>>,
    pub learner: Learner<'g>,
}

impl<'g, R: Clone> Staging<'g, R> {
    /// `graph` is empty.
    pub fn new(graph: &'g Emitter, cut: &'g Cut<R>) -> Result<Self> {
        let inputs = cut.types.iter().map(|ty| graph.input(ty.clone())).collect::<Result<_>>()?;
        let learner =
            Learner { graph: Some(graph), answers: cut.answers.clone().into(), ..Learner::default() };
        Ok(Self { graph, cut, inputs, learner })
    }

    /// The tensors that are live at the cut.
    pub fn live(&self) -> Vec<Value<'g>> {
        self.cut.live.iter().map(|slot| slot.enter(self.graph, &self.inputs)).collect()
    }

    /// The run's list as the stage leaves it, so far.
    fn list(&self) -> Passing<'g> {
        let mut list = Passing::default();
        self.inputs.iter().for_each(|&input| _ = list.slot(input));
        list
    }

    fn module(&self, list: &Passing) -> Option<Module> {
        let graph = self.graph.finish(&list.values[self.inputs.len()..]);
        (!graph.nodes().is_empty()).then(|| Module::new(graph))
    }

    /// The last stage.
    pub fn finish(&self, outputs: &[Data<Value<'g>>]) -> Stage<R> {
        let mut list = self.list();
        // Runs return constants long after the model's file was checked.
        let mut slot = |&value: &Value<'g>| match list.slot(value) {
            Slot::Constant(data) => Slot::Constant(data.detached()),
            passed => passed,
        };
        let end = End::Outputs(outputs.iter().map(|data| data.map(&mut slot)).collect());
        Stage { module: self.module(&list), end }
    }

    /// The stage that ends where the walk has stopped.
    pub fn stop(&self, rest: R, live: &[Value<'g>]) -> Stage<R> {
        let asked = self.graph.value(self.learner.question.get().expect("the walk has stopped"));
        // What the stage was given is known before it runs, so nothing need be cut.
        let given = self.inputs.iter().position(|input| input.id == asked.id);
        if let Some(position) = given.filter(|_| self.cut.answers.is_empty()) {
            let (kept, next) = ((0..self.inputs.len()).collect(), self.cut.clone());
            return Stage { module: None, end: End::Question(Question { kept, position, next }) };
        }
        let (mut list, mut next) = (self.list(), Passing::default());
        let live = live.iter().map(|&value| next.slot(value)).collect();
        let passed = |slot| if let Slot::Passed(it) = slot { it } else { unreachable!("it is no constant") };
        let position = passed(next.slot(asked));
        let kept = next.values.iter().map(|&value| passed(list.slot(value))).collect();
        let types = next.values.iter().map(|value| value.ty()).collect();
        let next = Cut { rest, live, types, answers: self.learner.answers.take() };
        Stage { module: self.module(&list), end: End::Question(Question { kept, position, next }) }
    }
}
