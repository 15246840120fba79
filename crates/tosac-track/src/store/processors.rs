//! Tables name a machine and harnesses add its processor. Both mean the same machine, for as long
//! as only one processor goes by that name.

use std::collections::HashMap;

use anyhow::Result;
use rusqlite::Connection;

use crate::machine::Machine;

/// For each name, its processors with the first run of each, in that order.
pub(crate) struct Processors(HashMap<String, Vec<(String, i64)>>);

impl Processors {
    pub fn load(db: &Connection) -> Result<Self> {
        let mut query = db.prepare_cached(
            "SELECT name, cpu, min(runs.id) FROM runs JOIN machines ON machines.id = machine_id
             WHERE name != '' AND cpu != '' GROUP BY machine_id ORDER BY 3",
        )?;
        let mut known: HashMap<String, Vec<_>> = HashMap::new();
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            known.entry(row.get(0)?).or_default().push((row.get(1)?, row.get(2)?));
        }
        Ok(Self(known))
    }

    pub fn of(&self, name: &str) -> Vec<&str> {
        self.0.get(name).into_iter().flatten().map(|(cpu, _)| cpu.as_str()).collect()
    }

    /// The machine of the run numbered `run`, with its processor if that was beyond doubt when the
    /// run was stored. A second processor so never takes old runs away from the first.
    pub fn complete(&self, machine: Machine, run: i64) -> Machine {
        match self.0.get(&machine.name).map(Vec::as_slice) {
            Some([(cpu, _), later @ ..]) if machine.cpu.is_empty() && later.iter().all(|it| run < it.1) => {
                Machine { cpu: cpu.clone(), ..machine }
            }
            _ => machine,
        }
    }
}
