{
  global: tandem_parquet_plugin;
  local: *;
};
