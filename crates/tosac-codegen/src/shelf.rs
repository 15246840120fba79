//! Kernels that have been built for one shape of a model, for its other shapes to find.
//!
//! After a stride, neighbouring widths have the same layers, and after a pooling all widths do.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use foldhash::{HashMap, HashSet};
use tosac_ir::Digest;
use tosac_opt::kernel::TensorId;
use tosac_target::Target;

use crate::loops::Function;
use crate::lower::Needs;
use crate::pack::{Piece, Recipe};

/// A function's bytes, and where its instructions start.
pub type Code = (Vec<u8>, usize);

/// It serves one target and one number of threads. A kernel stays for as long as anything else holds it.
pub struct Shelf {
    pub(crate) build: fn(&Function, &Target) -> Code,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// By likeness.
    kernels: HashMap<Digest, Weak<Built>>,
    recipes: HashSet<Arc<Recipe>>,
}

/// A kernel on the shelf, and what it needed for these tensors.
pub struct Built {
    pub code: Arc<Code>,
    pub(crate) tasks: usize,
    pub(crate) needs: Needs,
    pub(crate) tensors: Vec<TensorId>,
}

impl Shelf {
    pub fn new(build: fn(&Function, &Target) -> Code) -> Self {
        Self { build, held: Mutex::default() }
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn find(&self, likeness: &Digest) -> Option<Arc<Built>> {
        self.held().kernels.get(likeness)?.upgrade()
    }

    pub(crate) fn put(&self, likeness: Digest, mut built: Built) -> Arc<Built> {
        let mut held = self.held();
        // A recipe is as large as the code, and is the same for most shapes.
        for (_, piece) in &mut built.needs.weights {
            if let Piece::Packed(_, recipe) = piece {
                match held.recipes.get(recipe) {
                    Some(equal) => *recipe = Arc::clone(equal),
                    None => drop(held.recipes.insert(Arc::clone(recipe))),
                }
            }
        }
        let built = Arc::new(built);
        held.kernels.insert(likeness, Arc::downgrade(&built));
        built
    }

    /// Forgets what nothing holds any longer.
    pub(crate) fn tidy(&self) {
        let mut held = self.held();
        held.kernels.retain(|_, built| built.strong_count() > 0);
        held.recipes.retain(|recipe| Arc::strong_count(recipe) > 1);
    }
}
