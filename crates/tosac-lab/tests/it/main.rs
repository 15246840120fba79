mod store;
mod table;
mod track;
