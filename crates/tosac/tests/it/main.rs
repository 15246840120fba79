mod api;
mod random_graphs;
