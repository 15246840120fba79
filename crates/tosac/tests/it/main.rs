mod random_graphs;
