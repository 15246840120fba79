//! What has been worked out from a constant, kept with it so that a second compilation need not read it again.

use std::any::{Any, TypeId};
use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use crate::lazy::Source;
use crate::{Result, Tensor, TensorType};

/// About smaller tensors, working a thing out again is as quick as finding it.
const LEAST_ELEMENTS: usize = 1 << 8;
/// Notes on one tensor. Some questions differ with each shape, so the one that has gone unused longest makes way.
const MOST_NOTES: usize = 16;
/// A derived tensor up to this size is kept. Of a larger one, only what is known about it is.
const MOST_KEPT_BYTES: usize = 64 << 10;
/// Notes on the results of results are dropped, and worked out, one inside the other.
const MOST_GENERATIONS: usize = 16;

/// Stands for whatever was hashed. No model can make two collide on purpose.
pub type Digest = [u8; 32];

/// Turns derived hashes into a [`Digest`].
#[derive(Default)]
pub struct Digester(Vec<u8>);

impl Digester {
    pub fn of(value: impl Hash) -> Digest {
        let mut digester = Self::default();
        value.hash(&mut digester);
        digester.digest()
    }

    pub fn digest(&self) -> Digest {
        blake3::hash(&self.0).into()
    }
}

impl Hasher for Digester {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("the whole digest is taken")
    }
}

#[derive(Default)]
pub(crate) struct Notes {
    digest: OnceLock<Digest>,
    generation: usize,
    answers: Mutex<VecDeque<(Digest, Arc<dyn Any + Send + Sync>)>>,
}

#[derive(Clone)]
enum Derived {
    Kept(Tensor),
    Known(TensorType, Arc<Notes>),
}

impl Tensor {
    /// Of the bytes, which are read only the first time.
    pub(crate) fn digest_of_bytes(&self) -> Digest {
        *self.notes().digest.get_or_init(|| blake3::hash(self.bytes()).into())
    }

    /// Of its type and of what its bytes are made from. Equal digests mean equal tensors.
    pub fn digest(&self) -> Digest {
        let mut digester = Digester::default();
        self.ty().hash(&mut digester);
        self.hash_source(&mut digester);
        digester.digest()
    }

    /// What `work` makes of this tensor, or has made of it before for the same `question`.
    ///
    /// The answer lasts as long as the data that the tensor is made from, so it must not hold that data.
    pub fn remember<T: Clone + Send + Sync + 'static>(
        &self,
        question: impl Hash,
        work: impl FnOnce() -> T,
    ) -> T {
        if self.elements() < LEAST_ELEMENTS {
            return work();
        }
        let key = Digester::of((self.digest(), TypeId::of::<T>(), question));
        let answers = || self.root().notes().answers.lock().unwrap_or_else(PoisonError::into_inner);
        let mut known = answers();
        if let Some(note) = known.iter().position(|note| note.0 == key).and_then(|at| known.remove(at)) {
            let answer = note.1.downcast_ref::<T>().expect("the type is part of the key").clone();
            known.push_front(note);
            return answer;
        }
        drop(known);
        let (answer, mut known) = (work(), answers());
        known.truncate(MOST_NOTES - 1);
        known.push_front((key, Arc::new(answer.clone())));
        answer
    }

    /// What `work` makes of `operands`, which must follow from them and `question` alone.
    ///
    /// When it is asked for again, a large result is worked out only if it is read, which packed weights are not.
    pub fn derive(
        operands: &[Self],
        question: impl Hash,
        work: impl Fn(&[Self]) -> Result<Self> + Send + Sync + 'static,
    ) -> Result<Self> {
        let largest = operands.iter().max_by_key(|it| it.elements());
        let Some(largest) = largest.filter(|it| it.elements() >= LEAST_ELEMENTS) else {
            return work(operands);
        };
        let generation = operands.iter().map(|it| it.root().notes().generation + 1).max().unwrap_or(0);
        if generation > MOST_GENERATIONS {
            return work(operands);
        }
        let digest = Digester::of((question, operands.iter().map(Self::digest).collect::<Vec<_>>()));
        let mut fresh = None;
        let derived: Result<Derived> = largest.remember(digest, || {
            let notes = Arc::new(Notes { digest: digest.into(), generation, answers: Mutex::default() });
            let result = fresh.insert(work(operands)?.noted(Arc::clone(&notes))).clone();
            let is_small = result.ty().bytes() <= MOST_KEPT_BYTES;
            Ok(if is_small { Derived::Kept(result) } else { Derived::Known(result.ty().clone(), notes) })
        });
        Ok(match (fresh, derived?) {
            (Some(result), _) | (None, Derived::Kept(result)) => result,
            (None, Derived::Known(ty, notes)) => {
                let operands = operands.to_vec();
                let again = move || work(&operands).expect("it has succeeded before");
                Self::from_source(ty, Source::Repeated(Arc::new(LazyLock::new(Box::new(again))))).noted(notes)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Op, TensorType};

    #[test]
    fn an_answer_is_found_through_another_view_and_lost_when_the_data_changes() {
        let mut data = Tensor::from_ints(TensorType::new(DType::I32, [16, 32]), 0..512);
        let turned = |data: &Tensor| {
            let (op, ty) = (Op::Transpose { perms: vec![1, 0] }, TensorType::new(DType::I32, [32, 16]));
            Tensor::deferred(&op, std::slice::from_ref(data), &ty).unwrap()
        };
        let second = |data: &Tensor| data.remember("second", || data.get(1).as_int());
        assert_eq!((second(&data), second(&turned(&data))), (1, 32));
        assert_eq!(turned(&data).remember("second", || -1i64), 32);
        data.as_mut_slice::<i32>()[1] = 7;
        assert_eq!(second(&data), 7);
    }

    #[test]
    fn a_large_result_is_derived_again_only_when_it_is_read() {
        use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
        static TIMES: AtomicUsize = AtomicUsize::new(0);
        let doubled = |data: &Tensor| {
            let work = |operands: &[Tensor]| {
                TIMES.fetch_add(1, Relaxed);
                Ok(Tensor::from_ints(operands[0].ty().clone(), operands[0].ints().iter().map(|it| 2 * it)))
            };
            Tensor::derive(std::slice::from_ref(data), "doubled", work).unwrap()
        };
        let data = Tensor::from_ints(TensorType::new(DType::I32, [40_000]), 0..40_000);
        let (first, second) = (doubled(&doubled(&data)), doubled(&doubled(&data)));
        assert_eq!((first.digest(), TIMES.load(Relaxed)), (second.digest(), 2));
        assert_eq!((second.get(5).as_int(), TIMES.load(Relaxed)), (20, 4));
    }
}
