mod store;
mod table;
