-- For wrk. Every request holds another Job: each @N@ in the review becomes a counter.
local parts, count = {}, 0

function init(args)
  local review = io.open(args[1]):read("*a")
  for part in (review .. "@N@"):gmatch("(.-)@N@") do table.insert(parts, part) end
  wrk.headers["Content-Type"] = "application/json"
end

function request()
  count = count + 1
  return wrk.format("POST", nil, nil, table.concat(parts, tostring(count)))
end

function done(summary, latency)
  local e = summary.errors
  print(string.format('{"perSecond":%f,"p99":%f,"errors":%d}', summary.requests / summary.duration * 1e6,
    latency:percentile(99) / 1000, e.connect + e.read + e.write + e.status + e.timeout))
end
