mod api;
mod gpu;
mod joined;
mod random_graphs;
mod seeds;
mod tune;
