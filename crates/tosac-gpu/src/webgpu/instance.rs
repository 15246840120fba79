//! An instance's buffers, and its submissions.

use std::num::NonZeroU64;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use wgpu::BufferUsages;

use super::Context;
use super::module::Pipelines;
use crate::driver::{Binding, Command, Deliver, Dispatch, Instance, Module, Slice};
use crate::{Error, Result};

/// The two timestamps of a dispatch.
const SPAN_BYTES: usize = 16;
const SPANS_IN_A_SET: usize = wgpu::QUERY_SET_MAX_QUERIES as usize / 2;

pub struct Buffers {
    context: Context,
    buffers: Vec<wgpu::Buffer>,
    dispatches: Vec<(wgpu::ComputePipeline, wgpu::BindGroup, u32)>,
    /// What the host reads: one for each read of a submission.
    staging: Vec<wgpu::Buffer>,
}

/// Where a submission's timestamps go.
struct Clock {
    sets: Vec<wgpu::QuerySet>,
    resolved: wgpu::Buffer,
    spans: usize,
}

impl Module for Pipelines {
    fn instance(&self, buffers: &[usize], dispatches: &[Dispatch]) -> Result<Box<dyn Instance>> {
        Ok(Box::new(Buffers::new(self, buffers, dispatches)?))
    }
}

impl Buffers {
    pub fn new(module: &Pipelines, sizes: &[usize], dispatches: &[Dispatch]) -> Result<Self> {
        let context = module.context.clone();
        let mut buffers = sizes.iter().map(|&bytes| context.storage(bytes)).collect::<Result<Vec<_>>>()?;
        buffers.extend(module.constants.iter().cloned());
        let entry = |&Binding { number, slice, .. }: &Binding| wgpu::BindGroupEntry {
            binding: number as u32,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer: &buffers[slice.buffer],
                offset: slice.start as u64,
                size: NonZeroU64::new(slice.bytes as u64),
            }),
        };
        let bind = |dispatch: &Dispatch| {
            let (kernel, entries) = (&module.kernels[&dispatch.kernel], dispatch.bindings.iter().map(entry));
            let group = wgpu::BindGroupDescriptor {
                label: None,
                layout: &kernel.layout,
                entries: &entries.collect::<Vec<_>>(),
            };
            (kernel.pipeline.clone(), context.device.create_bind_group(&group), dispatch.groups as u32)
        };
        let dispatches = context.attempt("bind buffers", || dispatches.iter().map(bind).collect())?;
        Ok(Self { context, buffers, dispatches, staging: Vec::new() })
    }

    fn clock(&self, spans: usize) -> Result<Clock> {
        let (device, action) = (&self.context.device, "time dispatches");
        if !device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Err(Error::Driver { action, cause: "the adapter has no timestamps".to_owned() });
        }
        let set = |first: usize| {
            let count = 2 * SPANS_IN_A_SET.min(spans - first) as u32;
            device.create_query_set(&wgpu::QuerySetDescriptor {
                label: None,
                ty: wgpu::QueryType::Timestamp,
                count,
            })
        };
        let sets = self.context.attempt(action, || (0..spans).step_by(SPANS_IN_A_SET).map(set).collect())?;
        let resolved =
            self.context.buffer(spans * SPAN_BYTES, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?;
        Ok(Clock { sets, resolved, spans })
    }

    /// Neighbouring dispatches share a pass, unless each is timed.
    fn encode(&self, commands: &[Command], clock: Option<&Clock>) -> wgpu::CommandBuffer {
        let mut encoder = self.context.device.create_command_encoder(&Default::default());
        let (mut staging, mut passes) = (self.staging.iter(), 0);
        let mut staged = || staging.next().expect("each read has a buffer");
        let shares = |a: &Command, b: &Command| {
            clock.is_none() && matches!((a, b), (Command::Dispatch(_), Command::Dispatch(_)))
        };
        for run in commands.chunk_by(shares) {
            if let Command::Read(Slice { buffer, start, bytes }) = run[0] {
                encoder.copy_buffer_to_buffer(&self.buffers[buffer], start as u64, staged(), 0, words(bytes));
                continue;
            }
            let (set, query) = (passes / SPANS_IN_A_SET, 2 * (passes % SPANS_IN_A_SET) as u32);
            let timestamp_writes = clock.map(|clock| wgpu::ComputePassTimestampWrites {
                query_set: &clock.sets[set],
                beginning_of_pass_write_index: Some(query),
                end_of_pass_write_index: Some(query + 1),
            });
            let mut pass =
                encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            for command in run {
                let Command::Dispatch(number) = command else { continue };
                let (pipeline, group, groups) = &self.dispatches[*number];
                pass.set_pipeline(pipeline);
                pass.set_bind_group(0, group, &[]);
                pass.dispatch_workgroups(*groups, 1, 1);
            }
            passes += 1;
        }
        if let Some(Clock { sets, resolved, spans }) = clock {
            for (set, first) in sets.iter().zip((0..).step_by(SPANS_IN_A_SET)) {
                let queries = 2 * SPANS_IN_A_SET.min(spans - first) as u32;
                encoder.resolve_query_set(set, 0..queries, resolved, (first * SPAN_BYTES) as u64);
            }
            encoder.copy_buffer_to_buffer(resolved, 0, staged(), 0, resolved.size());
        }
        encoder.finish()
    }

    /// Submits, and waits until the first staging buffers, of these sizes, can be read.
    fn finish(&self, commands: &[Command], clock: Option<&Clock>, reads: &[usize]) -> Result<()> {
        let (Context { device, queue, .. }, (sender, mapped)) = (&self.context, mpsc::channel());
        let submission_index =
            self.context.attempt("run the model", || queue.submit([self.encode(commands, clock)]))?;
        self.context.attempt("read the results", || {
            for (buffer, &bytes) in self.staging.iter().zip(reads) {
                let sender = sender.clone();
                buffer
                    .map_async(wgpu::MapMode::Read, ..words(bytes), move |result| drop(sender.send(result)));
            }
        })?;
        drop(sender);
        // wgpu panics if the device is lost while it waits.
        let waited = catch_unwind(AssertUnwindSafe(|| {
            device.poll(wgpu::PollType::Wait { submission_index, timeout: None })
        }));
        // Another thread's poll may be the one that maps the buffers.
        if !matches!(waited, Ok(Ok(_))) || mapped.iter().any(|result| result.is_err()) {
            self.context.lost.get_or_init(|| "it stopped during a run".to_owned());
        }
        self.context.alive()
    }
}

/// Copies move whole words, and at least one.
fn words(bytes: usize) -> u64 {
    bytes.max(1).next_multiple_of(4) as u64
}

impl Instance for Buffers {
    fn write(&mut self, slice: Slice, bytes: &[u8]) -> Result<()> {
        let (whole, rest) = bytes.split_at(bytes.len() / 4 * 4);
        let (queue, buffer, mut last) = (&self.context.queue, &self.buffers[slice.buffer], [0; 4]);
        last[..rest.len()].copy_from_slice(rest);
        self.context.attempt("upload an input", || {
            queue.write_buffer(buffer, slice.start as u64, whole);
            if !rest.is_empty() {
                queue.write_buffer(buffer, (slice.start + whole.len()) as u64, &last);
            }
        })
    }

    fn submit(&mut self, commands: &[Command], timed: bool, deliver: Deliver) -> Result<Vec<Range<u64>>> {
        let read =
            |command: &Command| if let Command::Read(slice) = command { Some(slice.bytes) } else { None };
        let mut reads: Vec<usize> = commands.iter().filter_map(read).collect();
        let (results, spans) = (reads.len(), commands.len() - reads.len());
        let clock = (timed && spans > 0).then(|| self.clock(spans)).transpose()?;
        reads.extend(clock.iter().map(|_| spans * SPAN_BYTES));
        for (number, &bytes) in reads.iter().enumerate() {
            if self.staging.get(number).is_none_or(|buffer| buffer.size() < words(bytes)) {
                self.staging.truncate(number);
                self.staging.push(
                    self.context
                        .buffer(words(bytes) as usize, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?,
                );
            }
        }
        self.finish(commands, clock.as_ref(), &reads).inspect_err(|_| self.staging.clear())?;

        let (period, mut ticks) =
            (f64::from(self.context.queue.get_timestamp_period()), vec![0u64; 2 * spans]);
        for (number, (buffer, bytes)) in self.staging.iter().zip(reads).enumerate() {
            let view =
                buffer.get_mapped_range(..words(bytes)).map_err(|cause| Error::Lost(cause.to_string()))?;
            match number < results {
                true => deliver(number, &view[..bytes]),
                false => bytemuck::cast_slice_mut(&mut ticks).copy_from_slice(&view),
            }
            drop(view);
            buffer.unmap();
        }
        let time = |tick: u64| (tick.saturating_sub(ticks[0]) as f64 * period) as u64;
        Ok(ticks.chunks(2).filter(|_| timed).map(|span| time(span[0])..time(span[1])).collect())
    }
}
