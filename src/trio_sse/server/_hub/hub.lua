-- Every operation of the hub on Redis, each one atomic. docs/hub.md describes the keys.
-- Numbers stay below 2^53, and are formatted by hand because Lua would round them.

local prefix, operation, fresh_epoch = ARGV[1], ARGV[2], ARGV[3]
local history, ttl, max_size = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local channels = ARGV[7]
local FIRST, LEASE = 8, 10000
local meta, runs, marks = prefix .. 'meta', prefix .. 'runs', prefix .. 'expiries'

local function text(number) return string.format('%.0f', number) end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local stored = redis.call('HMGET', meta, 'epoch', 'newest', 'expired', 'lost', 'holes')
local epoch, newest = stored[1], tonumber(stored[2]) or 0
local expired, lost, holes = tonumber(stored[3]) or 0, tonumber(stored[4]) or 0, stored[5] or ''
if not epoch then
  -- Topics that outlived this key may hold any number so far; the clock is past them all.
  epoch, newest = fresh_epoch, now * 1000
  redis.call('HSET', meta, 'epoch', epoch, 'newest', text(newest))
end

-- Returns a number that no event of an expired topic is above.
local function expired_so_far()
  local due = redis.call('ZRANGEBYSCORE', marks, '-inf', text(now))
  if #due > 0 then
    for _, number in ipairs(due) do expired = math.max(expired, tonumber(number)) end
    redis.call('HSET', meta, 'expired', text(expired))
    redis.call('ZREMRANGEBYSCORE', marks, '-inf', text(now))
  end
  return expired
end

local function keep(topic)
  redis.call('PEXPIREAT', prefix .. 'topic:' .. topic, text(now + ttl))
  redis.call('PEXPIREAT', prefix .. 'events:' .. topic, text(now + ttl))
end

local function is_done(topic) return redis.call('HEXISTS', prefix .. 'topic:' .. topic, 'done') == 1 end

local function trim(topic, size, done, keep_all)
  local key, events = prefix .. 'topic:' .. topic, prefix .. 'events:' .. topic
  keep_all = keep_all or redis.call('ZSCORE', runs, topic)
  local length = redis.call('XLEN', events)
  while size > max_size or (length > history and not keep_all) do
    local oldest = redis.call('XRANGE', events, '-', '+', 'COUNT', 1)[1]
    size, length = size - #oldest[2][2], length - 1
    redis.call('XTRIM', events, 'MAXLEN', length)
    redis.call('HSET', key, 'floor', string.match(oldest[1], '%d+'), 'trimmed', 1)
  end
  redis.call('HSET', key, 'size', size)
  if done then
    redis.call('HSET', key, 'done', text(newest))
    redis.call('ZREM', runs, topic)
  end
  keep(topic)
end

local function append(topics, bodies, done, keep_all)
  for index, topic in ipairs(topics) do
    if is_done(topic) then return index end
  end
  local added = 0
  for index, body in ipairs(bodies) do
    newest, added = newest + 1, added + #body
    local ends = (done and index == #bodies) and '1' or '0'
    for _, topic in ipairs(topics) do
      redis.call('XADD', prefix .. 'events:' .. topic, text(newest) .. '-0', 'frame', body)
      redis.call('PUBLISH', channels .. 'topic:' .. topic, epoch .. '-' .. text(newest) .. ' ' .. ends .. ' ' .. body)
    end
  end
  redis.call('HSET', meta, 'newest', text(newest))
  for _, topic in ipairs(topics) do
    local size = tonumber(redis.call('HGET', prefix .. 'topic:' .. topic, 'size'))
    if not size then redis.call('HSET', prefix .. 'topic:' .. topic, 'floor', text(expired_so_far())) end
    trim(topic, (size or 0) + added, done, keep_all)
  end

  -- One mark for each hundredth of the ttl, rounded early.
  local step = math.ceil(ttl / 100)
  local due = text(math.floor((now + ttl) / step) * step)
  redis.call('ZREMRANGEBYSCORE', marks, due, due)
  redis.call('ZADD', marks, due, text(newest))
  return epoch .. '-' .. text(newest)
end

local function in_a_hole(number)
  for from, to in string.gmatch(holes, '(%d+):(%d+)') do
    if number > tonumber(from) and number < tonumber(to) then return tonumber(to) end
  end
end

local function page(topic, after, max_events, max_bytes)
  local state = redis.call('HMGET', prefix .. 'topic:' .. topic, 'floor', 'trimmed', 'done')
  local floor = math.max(tonumber(state[1]) or expired_so_far(), lost, after and in_a_hole(after) or 0)
  local found, size, more = {}, 0, 0
  if ARGV[FIRST] == 'latest' then
    local last = redis.call('XREVRANGE', prefix .. 'events:' .. topic, '+', '-', 'COUNT', 1)[1]
    if last then found = { string.match(last[1], '%d+'), last[2][2] } end
  end
  while after do
    local entries = redis.call('XRANGE', prefix .. 'events:' .. topic, text(after + 1), '+', 'COUNT', 16)
    after = nil
    for _, entry in ipairs(entries) do
      if #found >= 2 * max_events or size >= max_bytes then
        more, after = 1, nil
        break
      end
      local number = string.match(entry[1], '%d+')
      found[#found + 1], found[#found + 2] = number, entry[2][2]
      size, after = size + #entry[2][2], tonumber(number)
    end
  end
  return { found, more, text(floor), state[2] and 1 or 0, state[3] or '0' }
end

if operation == 'append' then
  local topics, bodies = {}, {} -- unpack() takes no more than 8,000.
  for index = FIRST + 3, #ARGV do
    table.insert(#topics < tonumber(ARGV[FIRST + 2]) and topics or bodies, ARGV[index])
  end
  return append(topics, bodies, ARGV[FIRST] == '1', ARGV[FIRST + 1] == '1')

elseif operation == 'read' then
  local pages = {}
  for index = FIRST + 3, #ARGV do
    pages[#pages + 1] = page(ARGV[index], tonumber(ARGV[FIRST]), tonumber(ARGV[FIRST + 1]), tonumber(ARGV[FIRST + 2]))
  end
  return { epoch .. '-' .. text(newest), pages }

elseif operation == 'claim' then
  return is_done(ARGV[FIRST]) and 0 or redis.call('ZADD', runs, 'NX', text(now + LEASE), ARGV[FIRST])

elseif operation == 'hello' then
  -- A Redis that has restarted may have gone back in time. Its numbers jump, so that none is given
  -- twice, and an id from the hole in between is known to have lost events after it.
  local run_id, known_epoch, known = ARGV[FIRST], ARGV[FIRST + 1], tonumber(ARGV[FIRST + 2])
  local last_run_id = redis.call('HGET', meta, 'run_id')
  if (last_run_id and last_run_id ~= run_id) or (known_epoch == epoch and known > newest) then
    local jump = math.max(now * 1000, newest + 1, known_epoch == epoch and known + 1 or 0)
    holes = string.sub(text(newest) .. ':' .. text(jump) .. ' ' .. holes, 1, 34 * 32)
    newest = jump
    redis.call('HSET', meta, 'holes', holes, 'newest', text(newest))
    for _, topic in ipairs(redis.call('ZRANGE', runs, 0, -1)) do
      redis.call('ZADD', runs, text(now + LEASE), topic)
    end
  end
  if known_epoch == epoch and in_a_hole(known) then
    redis.call('HSET', meta, 'lost', text(math.max(lost, in_a_hole(known))))
  end
  redis.call('HSET', meta, 'run_id', run_id)
  return epoch .. '-' .. text(newest)

elseif operation == 'beat' then
  for index = FIRST + 4, #ARGV do
    if not is_done(ARGV[index]) then
      redis.call('ZADD', runs, text(now + LEASE), ARGV[index])
      keep(ARGV[index])
    end
  end
  for _, topic in ipairs(redis.call('ZRANGEBYSCORE', runs, '-inf', text(now), 'LIMIT', 0, 100)) do
    append({ topic }, { ARGV[FIRST + 2], ARGV[FIRST + 3] }, true, true)
    redis.call('ZREM', runs, topic)
  end
  expired_so_far()
  redis.call('HSETNX', meta, 'run_id', ARGV[FIRST + 1])
  return redis.call('PUBLISH', ARGV[FIRST], epoch .. '-' .. text(newest))
end
