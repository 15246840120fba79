mod api;
mod gpu;
mod joined;
mod random_graphs;
mod schedules;
mod seeds;
mod tune;
