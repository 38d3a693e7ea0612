-- Every operation of the hub on Redis. docs/deployment.md describes the keys.
-- Numbers stay below 2^53, and are formatted by hand because Lua would round them.
--
-- Redis does not undo a script that fails. So rights and types are checked before the first write,
-- and writes come in an order where stopping early can cost a needless gap, but never an event.

local taken = 0
local function argument()
  taken = taken + 1
  return ARGV[taken]
end

local function arguments(count)
  local list = {}
  for index = 1, tonumber(count) or #ARGV - taken do list[index] = argument() end
  return list
end

local operation, prefix, channels = argument(), argument(), argument()
local fresh_epoch, run_id, max_size = argument(), argument(), tonumber(argument())
local given = { history = tonumber(argument()), ttl = tonumber(argument()) }
local default = { history = tonumber(argument()), ttl = tonumber(argument()) }
local LEASE = 10000
local meta, runs, index, marks = prefix .. 'meta', prefix .. 'runs', prefix .. 'topics', prefix .. 'expiries'

local function text(number) return string.format('%.0f', number) end

-- Rights.

local function require_right(command, ...)
  -- Redis 6 cannot be asked, and lets a new user use every channel.
  if not rawget(redis, 'acl_check_cmd') or redis.acl_check_cmd(command, ...) then return end
  local target = ...
  local on = string.sub(target or '', 1, #prefix) == prefix and ' on ' .. target or ''
  error({ err = 'NOPERM this user has no right to run ' .. command .. on })
end

local function require_rights_to_append(topic)
  local key, events = prefix .. 'topic:' .. topic, prefix .. 'events:' .. topic
  require_right('PUBLISH', channels .. 'topic:' .. topic, '')
  require_right('HSET', key, '', '')
  require_right('XADD', events, '*', '', '')
  require_right('XRANGE', events, '-', '+')
  require_right('XTRIM', events, 'MAXLEN', 0)
  require_right('PEXPIREAT', key, 0)
  require_right('DEL', key)
  require_right('ZADD', index, 0, '')
  require_right('ZREM', runs, '')
end

-- A full Redis refuses a script only at its first write, and never refuses a deletion.
local function go_on_when_full() redis.call('HDEL', meta, '') end

-- The sequence.

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local stored = redis.call('HMGET', meta, 'epoch', 'newest', 'expired', 'lost', 'holes', 'history', 'ttl')
local epoch, newest = stored[1], tonumber(stored[2]) or 0
local expired, lost, holes = tonumber(stored[3]) or 0, tonumber(stored[4]) or 0, stored[5] or ''
local announced = { history = tonumber(stored[6]), ttl = tonumber(stored[7]) }

local function position() return epoch .. '-' .. text(newest) end

local function note_retention(key)
  for name, value in pairs(given) do redis.call('HSET', key, name, text(value)) end
end

if not epoch then
  if operation ~= 'append' and operation ~= 'claim' then go_on_when_full() end
  -- Topics that outlived this key may hold any number so far; the clock is past them all.
  epoch, newest = fresh_epoch, now * 1000
  redis.call('HSET', meta, 'epoch', epoch, 'newest', text(newest), 'run_id', run_id)
  note_retention(meta)
end

-- Topics.

local marks_counted = false
-- Returns a number that no event of a forgotten topic is above. Only older hubs write marks.
local function expired_so_far()
  if not marks_counted then
    for _, number in ipairs(redis.call('ZRANGEBYSCORE', marks, '-inf', text(now))) do
      expired = math.max(expired, tonumber(number))
    end
    marks_counted = true
  end
  return expired
end

-- Redis may evict either key of a topic. Then all of it counts as gone, and `meta`, which has no
-- expiry and cannot go without the epoch, tells up to which number.
local function load(name)
  local key, events = prefix .. 'topic:' .. name, prefix .. 'events:' .. name
  local state = redis.call('HMGET', key, 'size', 'floor', 'trimmed', 'done', 'history', 'ttl')
  local topic = { name = name, key = key, events = events, length = redis.call('XLEN', events) }
  topic.history, topic.ttl = tonumber(state[5]), tonumber(state[6])
  if state[1] and topic.length > 0 then
    topic.size, topic.floor = tonumber(state[1]), tonumber(state[2]) or 0
    topic.trimmed, topic.done = state[3], tonumber(state[4])
    return topic
  end
  local remains = state[1] or topic.length > 0
  local last = tonumber(redis.call('HGET', meta, 'last:' .. name))
  topic.floor = math.max(expired_so_far(), last or (remains and newest) or 0)
  topic.trimmed = remains or (last and (tonumber(redis.call('ZSCORE', index, name)) or 0) > now)
  topic.absent, topic.remains, topic.size, topic.length = true, remains, 0, 0
  return topic
end

-- A process that was given no limit keeps what another asked for. Older hubs left no word of that,
-- so `held`, what the topic has now, stands in.
local function retention(topic, name, held)
  return given[name] or math.max(default[name], topic[name] or math.max(announced[name] or 0, held))
end

local function expiry_of(topic)
  return text(now + retention(topic, 'ttl', given.ttl or redis.call('PTTL', topic.key)))
end

local function keep(topic, expiry)
  redis.call('PEXPIREAT', topic.key, expiry)
  redis.call('PEXPIREAT', topic.events, expiry)
end

local function trim(topic, history)
  local length = topic.length
  local from = '-'
  while length > 1 and (topic.size > max_size or length > history) do
    local oldest = redis.call('XRANGE', topic.events, from, '+', 'COUNT', 1)[1]
    topic.floor = tonumber(string.match(oldest[1], '%d+'))
    topic.size, length, from = topic.size - #oldest[2][2], length - 1, text(topic.floor + 1)
  end
  if length < topic.length then
    redis.call('HSET', topic.key, 'floor', text(topic.floor), 'trimmed', 1, 'size', topic.size)
    redis.call('XTRIM', topic.events, 'MAXLEN', length)
  end
end

local function store(topic, first, bodies, done)
  redis.call('ZADD', index, topic.expiry, topic.name)
  if topic.remains then redis.call('DEL', topic.key, topic.events) end
  for _, body in ipairs(bodies) do topic.size = topic.size + #body end
  redis.call('HSET', topic.key, 'floor', text(topic.floor), 'size', topic.size)
  if topic.absent and topic.trimmed then redis.call('HSET', topic.key, 'trimmed', 1) end
  note_retention(topic.key)
  for offset, body in ipairs(bodies) do
    redis.call('XADD', topic.events, text(first + offset - 1) .. '-0', 'frame', body)
  end
  topic.length = topic.length + #bodies
  keep(topic, topic.expiry)
  if done then
    redis.call('HSET', topic.key, 'done', text(newest))
    redis.call('ZREM', runs, topic.name)
  end
  trim(topic, topic.limit)
end

-- Returns the last event's id, or the index of a topic that is finished.
local function append(names, bodies, done, keep_all)
  local topics, fields = {}, { 'newest', text(newest + #bodies) }
  for at, name in ipairs(names) do
    require_rights_to_append(name)
    local topic = load(name)
    if topic.done then return at end
    local whole = redis.call('ZSCORE', runs, name) or keep_all
    topic.limit = whole and math.huge or retention(topic, 'history', topic.length)
    topic.expiry = expiry_of(topic)
    topics[at], fields[2 * at + 1], fields[2 * at + 2] = topic, 'last:' .. name, fields[2]
  end

  local first = newest + 1
  newest = newest + #bodies
  redis.call('HSET', meta, unpack(fields)) -- First, so that no number is given twice.
  for _, topic in ipairs(topics) do store(topic, first, bodies, done) end
  for offset, body in ipairs(bodies) do
    local ends = (done and offset == #bodies) and ' 1 ' or ' 0 '
    local message = epoch .. '-' .. text(first + offset - 1) .. ends .. body
    for _, name in ipairs(names) do redis.call('PUBLISH', channels .. 'topic:' .. name, message) end
  end
  return position()
end

local function forget_expired_topics()
  local before = tonumber(stored[3]) or 0
  if expired_so_far() > before then redis.call('HSET', meta, 'expired', text(expired)) end
  redis.call('ZREMRANGEBYSCORE', marks, '-inf', text(now))
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', index, '-inf', text(now - 1), 'LIMIT', 0, 5000)) do
    expired = math.max(expired, tonumber(redis.call('HGET', meta, 'last:' .. name)) or 0)
    redis.call('HSET', meta, 'expired', text(expired))
    redis.call('HDEL', meta, 'last:' .. name)
    redis.call('ZREM', index, name)
  end
end

-- Reading.

local function fetch(topic, count)
  local entries = redis.call('XRANGE', topic.events, text(topic.reached + 1), '+', 'COUNT', count)
  local found, size = topic.found, 0
  for _, entry in ipairs(entries) do
    found[#found + 1] = string.sub(entry[1], 1, -3)
    found[#found + 1] = entry[2][2]
    size = size + #entry[2][2]
  end
  topic.more = #entries == count
  if topic.more then topic.reached = tonumber(found[#found - 1]) end
  return #entries, size
end

-- A reader can use a page only as far as every topic has come, so the one furthest behind goes on.
local function fill(topics, after, max_events, max_bytes)
  local events, bytes, first_bytes = 0, 0, 0
  for _, topic in ipairs(topics) do
    topic.reached = after
    if not topic.absent then first_bytes = first_bytes + select(2, fetch(topic, 1)) end
  end
  while events < max_events and bytes < max_bytes do
    local behind
    for at = 1, #topics do
      local topic = topics[at]
      if topic.more and not (behind and behind.reached <= topic.reached) then behind = topic end
    end
    if not behind then break end
    local large = #behind.found[#behind.found] > 4096
    local count, size = fetch(behind, large and 1 or #topics > 1 and 6 or 16)
    events, bytes = events + count, bytes + size
  end
  return events, bytes + first_bytes
end

local function floor_of_restarts(after)
  for from, to in string.gmatch(holes, '(%d+):(%d+)') do
    if after > tonumber(from) and after < tonumber(to) then return math.max(lost, tonumber(to)) end
  end
  return lost
end

-- Whether the topic was in use at a restart, so that even a whole replay may lack events.
local function spans_a_restart(topic)
  if lost == 0 or topic.absent then return false end
  local oldest = redis.call('XRANGE', topic.events, '-', '+', 'COUNT', 1)[1]
  local first = tonumber(string.match(oldest[1], '%d+'))
  for _, to in string.gmatch(holes, '(%d+):(%d+)') do
    to = tonumber(to)
    if to <= lost and first < to and to < (topic.done or math.huge) then return true end
  end
  return false
end

-- `from` is a number, 'latest', or '' for no events. Returns the pages, their events and bytes.
local function read(names, from, max_events, max_bytes)
  local topics, pages, after, events, bytes = {}, {}, tonumber(from), 0, 0
  for at, name in ipairs(names) do
    local topic = load(name)
    topics[at], topic.found = topic, {}
    if from == 'latest' and not topic.absent then
      local last = redis.call('XREVRANGE', topic.events, '+', '-', 'COUNT', 1)[1]
      topic.found, bytes = { string.match(last[1], '%d+'), last[2][2] }, bytes + #last[2][2]
    end
  end
  if after then events, bytes = fill(topics, after, max_events, max_bytes) end
  local floor = floor_of_restarts(after or 0)
  for at, topic in ipairs(topics) do
    -- One string for a topic, because the client is slow to parse many small ones.
    local trimmed = topic.trimmed or spans_a_restart(topic)
    local head = { topic.more and 1 or 0, text(math.max(topic.floor, floor)), trimmed and 1 or 0, text(topic.done or 0) }
    local bodies = {}
    for item = 1, #topic.found, 2 do
      head[#head + 1] = topic.found[item]
      head[#head + 1] = text(#topic.found[item + 1])
      bodies[#bodies + 1] = topic.found[item + 1]
    end
    pages[at] = table.concat(head, ' ') .. '\n' .. table.concat(bodies)
  end
  return pages, events + #names, bytes
end

-- Operations.

if operation == 'append' then
  local done, keep_all = argument() == '1', argument() == '1'
  local names = arguments(argument())
  return append(names, arguments(), done, keep_all)

elseif operation == 'read' then
  -- Answers the first few reads, and leaves Redis to the publishers before the rest.
  local answers, events_left, bytes_left = {}, tonumber(argument()), tonumber(argument())
  while taken < #ARGV and events_left > 0 and bytes_left > 0 do
    local from, max_events, max_bytes = argument(), tonumber(argument()), tonumber(argument())
    local ok, pages, events, bytes = pcall(read, arguments(argument()), from, max_events, max_bytes)
    if ok then
      answers[#answers + 1], events_left, bytes_left = pages, events_left - events, bytes_left - bytes
    else -- One damaged topic must not stop the other readers.
      answers[#answers + 1] = type(pages) == 'table' and pages.err or tostring(pages)
    end
  end
  return { position(), answers }

elseif operation == 'claim' then
  local name = argument()
  return load(name).done and 0 or redis.call('ZADD', runs, 'NX', text(now + LEASE), name)

elseif operation == 'hello' then
  local beats, known_epoch, known = argument(), argument(), tonumber(argument())
  require_rights_to_append('TOPIC')
  for _, right in ipairs({
    { 'PUBLISH', beats, '' }, { 'SUBSCRIBE', beats }, { 'SUBSCRIBE', channels .. 'topic:TOPIC' },
    { 'UNSUBSCRIBE' }, { 'EVAL', '', 0 }, { 'HGET', meta, '' }, { 'HDEL', meta, '' },
    { 'PTTL', meta }, { 'XLEN', meta }, { 'XREVRANGE', meta, '+', '-' }, { 'ZSCORE', runs, '' },
    { 'ZRANGE', runs, 0, 0 }, { 'ZRANGEBYSCORE', marks, 0, 0 }, { 'ZREMRANGEBYSCORE', marks, 0, 0 },
  }) do require_right(unpack(right)) end
  go_on_when_full()

  -- After a restart or a failover Redis may have gone back in time, and no process can know that it
  -- has not. The numbers jump, so that none is given twice, and every earlier id gets a gap.
  local last_run_id = redis.call('HGET', meta, 'run_id')
  if known_epoch ~= epoch then known = 0 end
  if (last_run_id and last_run_id ~= run_id) or known > newest then
    local jump = math.max(now * 1000, newest + 1, known + 1)
    holes = string.sub(text(newest) .. ':' .. text(jump) .. ' ' .. holes, 1, 34 * 32)
    newest = jump
    redis.call('HSET', meta, 'holes', holes, 'newest', text(jump), 'lost', text(jump))
    for _, name in ipairs(redis.call('ZRANGE', runs, 0, -1)) do
      redis.call('ZADD', runs, text(now + LEASE), name)
    end
  end
  redis.call('HSET', meta, 'run_id', run_id)
  note_retention(meta)
  return position()

elseif operation == 'beat' then
  local beats, ending = argument(), arguments(2)
  go_on_when_full()
  for _, name in ipairs(arguments()) do
    local topic = load(name)
    if not topic.done then
      local expiry = expiry_of(topic)
      redis.call('ZADD', runs, text(now + LEASE), name)
      redis.call('ZADD', index, 'XX', expiry, name)
      keep(topic, expiry)
    end
  end
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', runs, '-inf', text(now), 'LIMIT', 0, 100)) do
    append({ name }, ending, true, true)
    redis.call('ZREM', runs, name)
  end
  forget_expired_topics()
  return redis.call('PUBLISH', beats, position())
end
