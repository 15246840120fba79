mod api;
mod random_graphs;
mod tune;
