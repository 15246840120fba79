mod api;
mod bits;
#[cfg(target_arch = "x86_64")]
mod bochs;
mod gpu;
mod guarded;
mod joined;
mod native;
mod networks;
mod random_graphs;
mod same_bits;
mod schedules;
mod seeds;
mod transformers;
mod tune;
