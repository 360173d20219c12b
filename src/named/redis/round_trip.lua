-- Stores a checkpoint, appends a request, or both, and returns the journal. An empty argument
-- means "none". The script only edits text; each run interprets the requests for itself.
local start, seen, checkpoint, expiry, request = unpack(ARGV)
local journal = redis.call('GET', KEYS[1]) or ''
local time = redis.call('TIME')

-- The checkpoint replaces the journal up to the end of the text `seen`. If that text is gone,
-- another run has already stored a later checkpoint, and this one is ignored.
local _, seen_end = journal:find(seen, 1, true)
local replaces = checkpoint ~= '' and seen_end and (seen ~= '' or journal == '')
local is_whole = replaces and seen_end == #journal
if replaces then
  journal = checkpoint .. journal:sub(seen_end + 1)
end

local micros = string.format('%s%06d', time[1], time[2])
local appends = request ~= '' and journal:sub(1, #start) == start
if appends then
  journal = journal .. '[' .. micros .. ',' .. request .. ']\n'
end

-- A request that the checkpoint does not include may have charged a quota or given an order, so
-- the expiry is set only if the checkpoint replaced the whole journal.
if is_whole and expiry ~= '' then
  redis.call('SET', KEYS[1], journal, 'EX', expiry)
elseif replaces or appends then
  redis.call('SET', KEYS[1], journal)
end
if checkpoint == '' or request ~= '' then
  return {micros, journal, appends and 1 or 0}
end
