{
  global: tandem_s3_plugin;
  local: *;
};
