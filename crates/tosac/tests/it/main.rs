mod api;
mod joined;
mod random_graphs;
mod seeds;
mod tune;
