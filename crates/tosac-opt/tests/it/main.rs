mod kernels;
mod rewrites;
