{
  global: tandem_*;
  local: *;
};
