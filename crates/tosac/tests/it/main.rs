mod api;
#[cfg(target_arch = "x86_64")]
mod bochs;
mod gpu;
mod joined;
mod random_graphs;
mod schedules;
mod seeds;
mod tune;
