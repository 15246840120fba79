//! OpenCL 1.2, whose driver is loaded when it is first needed.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::error_codes::{self, ClError};
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR, CL_MEM_READ_ONLY, CL_MEM_READ_WRITE, ClMem};
use opencl3::program::Program;
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};
use opencl3::{device, platform};
use tosac_target::{Gpu, Language};

use crate::driver::{
    Class, Command, Deliver, Description, Device, Dispatch, Found, Instance, MOST_BINDING_BYTES, Module,
    Opened, Parts, Slice,
};
use crate::{Error, Result};

/// A kernel's parameters for one argument: a pointer and an offset, aligned.
const ARGUMENT_BYTES: usize = 16;

pub fn find() -> Vec<Found> {
    let platforms = platform::get_platforms().unwrap_or_default();
    let ids = platforms.iter().flat_map(|it| it.get_devices(device::CL_DEVICE_TYPE_ALL).unwrap_or_default());
    let found = |device: device::Device| {
        let class = match device.dev_type().ok()? {
            kind if kind & device::CL_DEVICE_TYPE_CPU != 0 => Class::Software,
            kind if kind & device::CL_DEVICE_TYPE_GPU == 0 => Class::Other,
            _ if device.host_unified_memory().unwrap_or(false) => Class::Integrated,
            _ => Class::Discrete,
        };
        let description = Description { name: device.name().ok()?, driver: device.version().ok()?, class };
        let open = move || {
            open(&device, class)
                .map_err(|cause| Error::Driver { action: "open the device", cause: cause.to_string() })
        };
        Some(Found { description, open: Box::new(open) })
    };
    ids.map(device::Device::new).filter_map(found).collect()
}

fn open(device: &device::Device, class: Class) -> Result<Opened, ClError> {
    let exact = device::CL_FP_DENORM | device::CL_FP_INF_NAN | device::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    let buffer_bytes = device.max_mem_alloc_size()?.min(MOST_BINDING_BYTES) as usize / 16 * 16;
    let gpu = Gpu {
        threads: device.max_work_group_size()?.min(device.max_work_item_sizes()?[0]),
        shared_bytes: device.local_mem_size()? as usize,
        groups: 1 << 23,
        bindings: device.max_parameter_size()? / ARGUMENT_BYTES,
        binding_bytes: buffer_bytes,
        buffer_bytes,
        alignment: 64,
        ieee: device.single_fp_config()? & exact == exact,
        busy_threads: device.max_compute_units()? as usize * if class == Class::Software { 32 } else { 512 },
        fast_shared: device.local_mem_type()? == device::CL_LOCAL,
        ..Gpu::portable(Language::OpenCl)
    };
    let context = Arc::new(opencl3::context::Context::from_device(device)?);
    let mut options = "-w".to_owned();
    if gpu.ieee {
        options += " -cl-fp32-correctly-rounded-divide-sqrt";
    }
    // Only that version of the language has the packed dot product.
    if device.extensions()?.contains("cl_khr_integer_dot_product")
        && device.version()?.starts_with("OpenCL 3")
    {
        options += " -cl-std=CL3.0";
    }
    Ok((gpu, Arc::new(Context { context, options, lost: Arc::default() })))
}

#[derive(Clone)]
struct Context {
    context: Arc<opencl3::context::Context>,
    options: String,
    lost: Arc<AtomicBool>,
}

impl Context {
    /// For `map_err`.
    fn failed(&self, action: &'static str) -> impl Fn(ClError) -> Error {
        move |cause| match cause.0 {
            error_codes::CL_MEM_OBJECT_ALLOCATION_FAILURE
            | error_codes::CL_OUT_OF_HOST_MEMORY
            | error_codes::CL_INVALID_BUFFER_SIZE => {
                Error::Memory(format!("it could not {action} ({cause})"))
            }
            error_codes::CL_DEVICE_NOT_AVAILABLE
            | error_codes::CL_INVALID_COMMAND_QUEUE
            | error_codes::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST => {
                self.lost.store(true, Ordering::Relaxed);
                Error::Lost(cause.to_string())
            }
            _ => Error::Driver { action, cause: cause.to_string() },
        }
    }

    fn buffer(&self, access: u64, content: &[u8]) -> Result<Buffer<u8>> {
        let source = content.as_ptr().cast_mut().cast();
        // SAFETY: the driver copies that many bytes before it returns, and does not write to them.
        unsafe { Buffer::create(&self.context, access | CL_MEM_COPY_HOST_PTR, content.len(), source) }
            .map_err(self.failed("allocate a buffer"))
    }
}

impl Device for Context {
    fn build(&self, parts: &Parts) -> Result<Box<dyn Module>> {
        let text = parts.sources.prelude.clone() + &parts.sources.kernels.concat();
        let program = Program::create_and_build_from_source(&self.context, &text, &self.options)
            .map_err(|cause| Error::Driver { action: "compile the kernels", cause })?;
        let constants =
            parts.constants.iter().map(|it| self.buffer(CL_MEM_READ_ONLY, it)).collect::<Result<_>>()?;
        Ok(Box::new(Built { context: self.clone(), program, names: parts.names.to_vec(), constants }))
    }

    fn is_lost(&self) -> bool {
        self.lost.load(Ordering::Relaxed)
    }
}

struct Built {
    context: Context,
    program: Program,
    names: Vec<String>,
    constants: Arc<[Buffer<u8>]>,
}

impl Module for Built {
    fn instance(&self, sizes: &[usize], dispatches: &[Dispatch]) -> Result<Box<dyn Instance>> {
        let context = &self.context;
        let buffers = sizes
            .iter()
            .map(|&it| context.buffer(CL_MEM_READ_WRITE, &vec![0; it]))
            .collect::<Result<Vec<_>>>()?;
        let all: Vec<&Buffer<u8>> = buffers.iter().chain(&*self.constants).collect();
        let bind = |dispatch: &Dispatch| {
            let kernel = Kernel::create(&self.program, &self.names[dispatch.kernel])?;
            for (binding, first) in dispatch.bindings.iter().zip((0..).step_by(2)) {
                // SAFETY: for each of its bindings, in this order, a kernel takes a buffer and a 32-bit offset.
                unsafe {
                    kernel.set_arg(first, &all[binding.slice.buffer].get())?;
                    kernel.set_arg(first + 1, &(binding.slice.start as u32))?;
                }
            }
            Ok((kernel, dispatch.groups * dispatch.threads, dispatch.threads))
        };
        let kernels =
            dispatches.iter().map(bind).collect::<Result<_, _>>().map_err(context.failed("bind buffers"))?;
        let queue = CommandQueue::create_default(&context.context, CL_QUEUE_PROFILING_ENABLE)
            .map_err(context.failed("make a queue"))?;
        let (constants, kernels) = (Arc::clone(&self.constants), Mutex::new(kernels));
        Ok(Box::new(Buffers {
            kernels,
            queue,
            buffers,
            constants,
            staging: Vec::new(),
            context: context.clone(),
        }))
    }
}

struct Buffers {
    /// Each with its threads in all and in a workgroup. The lock only lets the instance be shared.
    kernels: Mutex<Vec<(Kernel, usize, usize)>>,
    queue: CommandQueue,
    buffers: Vec<Buffer<u8>>,
    constants: Arc<[Buffer<u8>]>,
    /// Receives a submission's reads, one after the other.
    staging: Vec<u8>,
    context: Context,
}

impl Buffers {
    /// Gives the events of the dispatches. The queue must be finished before the staging memory is touched.
    fn enqueue(&mut self, commands: &[Command]) -> Result<Vec<opencl3::event::Event>, ClError> {
        let kernels = self.kernels.get_mut().unwrap_or_else(PoisonError::into_inner);
        let (mut events, mut free) = (Vec::new(), &mut self.staging[..]);
        for command in commands {
            match *command {
                Command::Dispatch(number) => {
                    let (kernel, all, group) = &kernels[number];
                    // SAFETY: the arguments are set, and generated kernels stay inside their tensors.
                    events.push(unsafe {
                        self.queue.enqueue_nd_range_kernel(kernel.get(), 1, ptr::null(), all, group, &[])
                    }?);
                }
                Command::Read(Slice { bytes: 0, .. }) => {}
                Command::Read(Slice { buffer, start, bytes }) => {
                    let from =
                        self.buffers.iter().chain(&*self.constants).nth(buffer).expect("the buffer exists");
                    let into = free.split_off_mut(..bytes).expect("there is room for every read");
                    // SAFETY: the caller waits for the queue, whether or not this function succeeds.
                    unsafe { self.queue.enqueue_read_buffer(from, CL_NON_BLOCKING, start, into, &[]) }?;
                }
            }
        }
        Ok(events)
    }
}

impl Instance for Buffers {
    fn write(&mut self, slice: Slice, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            // SAFETY: the call returns only once the driver has done with the bytes.
            unsafe {
                self.queue.enqueue_write_buffer(
                    &mut self.buffers[slice.buffer],
                    CL_BLOCKING,
                    slice.start,
                    bytes,
                    &[],
                )
            }
            .map_err(self.context.failed("upload an input"))?;
        }
        Ok(())
    }

    fn submit(&mut self, commands: &[Command], timed: bool, deliver: Deliver) -> Result<Vec<Range<u64>>> {
        let reads = || {
            commands
                .iter()
                .filter_map(|it| if let Command::Read(slice) = it { Some(slice.bytes) } else { None })
        };
        self.staging.resize(self.staging.len().max(reads().sum()), 0);
        let (events, finished) = (self.enqueue(commands), self.queue.finish());
        let events = finished.and(events).map_err(self.context.failed("run the model"))?;
        // A kernel that failed leaves the queue to finish as if it had not.
        events.last().map(|event| event.wait()).transpose().map_err(self.context.failed("run the model"))?;
        let mut rest = &self.staging[..];
        reads()
            .enumerate()
            .for_each(|(number, bytes)| deliver(number, rest.split_off(..bytes).unwrap_or_default()));
        let spans = events
            .iter()
            .filter(|_| timed)
            .map(|it| Ok(it.profiling_command_start()?..it.profiling_command_end()?));
        spans.collect::<Result<_, _>>().map_err(self.context.failed("time dispatches"))
    }
}
