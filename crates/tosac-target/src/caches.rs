//! The sizes of a core's caches. They shape loops, and never change a result.

use std::path::Path;
use std::sync::LazyLock;

use serde::Serialize;

/// What decides the order of loops, and which layers share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Caches {
    pub l1_bytes: usize,
    pub l2_bytes: usize,
    /// The size from which element-wise results are stored past the caches, if the target can do that.
    pub streams_from_bytes: Option<usize>,
}

impl Caches {
    /// With the sizes that Linux reports for the first core. Those that it does not report stay.
    pub(crate) fn of_this_machine(self) -> Self {
        static SIZES: LazyLock<[Option<usize>; 2]> = LazyLock::new(|| {
            [1, 2].map(|level| data_bytes(Path::new("/sys/devices/system/cpu/cpu0/cache"), level))
        });
        let [l1, l2] = *SIZES;
        Self { l1_bytes: l1.unwrap_or(self.l1_bytes), l2_bytes: l2.unwrap_or(self.l2_bytes), ..self }
    }
}

fn data_bytes(caches: &Path, level: usize) -> Option<usize> {
    let field =
        |index: usize, name: &str| std::fs::read_to_string(caches.join(format!("index{index}/{name}"))).ok();
    let holds_data = |&index: &usize| {
        field(index, "level").is_some_and(|it| it.trim().parse() == Ok(level))
            && field(index, "type").is_some_and(|it| it.trim() != "Instruction")
    };
    let kilobytes: usize = field((0..4).find(holds_data)?, "size")?.trim().strip_suffix('K')?.parse().ok()?;
    (kilobytes > 0).then_some(kilobytes << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_instruction_cache_is_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        let caches = [["1", "Instruction", "32K"], ["1", "Data", "48K"], ["2", "Unified", "1280K"]];
        for (index, fields) in caches.into_iter().enumerate() {
            let cache = folder.path().join(format!("index{index}"));
            std::fs::create_dir(&cache).unwrap();
            for (name, value) in ["level", "type", "size"].into_iter().zip(fields) {
                std::fs::write(cache.join(name), format!("{value}\n")).unwrap();
            }
        }
        assert_eq!(
            [1, 2, 3].map(|level| data_bytes(folder.path(), level)),
            [Some(48 << 10), Some(1280 << 10), None]
        );
    }
}
